/* An actor in C that serves `note(text: String)`. It logs the text, adds its length to the actor called
 * `counter`, and answers when that has. docs/other-languages.md says how to build it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAIL(name) __attribute__((import_module("waspnest:actor/mail"), import_name(name)))
#define EXPORT(name) __attribute__((export_name(name)))

enum { BY_NAME = 1, BINARY = 2, BAD_ARGUMENTS = 6, UNKNOWN_METHOD = 8, FAILED = 9 };
enum { REQUEST = 2, REPLY = 3, FAILURE = 4 };

MAIL("call")
uint32_t mail_call(uint32_t by, uint64_t to, size_t to_len, uint32_t format, const void *body, size_t len,
                   uint64_t tag, uint64_t timeout, uint32_t options);
MAIL("reply") uint32_t mail_reply(uint64_t ticket, uint32_t format, const void *body, size_t len);
MAIL("fail") uint32_t mail_fail(uint64_t ticket, uint32_t error, const void *text, size_t len);

static uint64_t hash(const char *signature) {
    uint64_t sum = 0xcbf29ce484222325;
    for (; *signature; signature++) sum = (sum ^ (uint8_t)*signature) * 0x100000001b3;
    return sum;
}

static uint8_t *write_varint(uint8_t *at, uint64_t number) {
    for (; number >= 128; number >>= 7) *at++ = (uint8_t)(number | 128);
    *at++ = (uint8_t)number;
    return at;
}

/* Returns NULL if the bytes end first. */
static const uint8_t *read_varint(const uint8_t *at, const uint8_t *end, uint64_t *number) {
    *number = 0;
    for (int shift = 0; at < end && shift < 64; shift += 7) {
        *number |= (uint64_t)(*at & 127) << shift;
        if (*at++ < 128) return at;
    }
    return NULL;
}

static void refuse(uint64_t ticket, uint32_t error, const char *text) { mail_fail(ticket, error, text, strlen(text)); }

static void note(uint64_t ticket, const uint8_t *args, const uint8_t *end) {
    uint64_t len, add = hash("add(i64)->i64");
    const uint8_t *text = read_varint(args, end, &len);
    if (!text || len != (uint64_t)(end - text)) {
        refuse(ticket, BAD_ARGUMENTS, "note takes a string");
        return;
    }
    printf("noted: %.*s\n", (int)len, text);
    uint8_t request[18];
    memcpy(request, &add, 8);
    size_t size = (size_t)(write_varint(request + 8, len << 1) - request);
    /* The ticket is the tag, so it comes back with the answer. */
    if (mail_call(BY_NAME, (uintptr_t)"counter", 7, BINARY, request, size, ticket, 0, 0))
        refuse(ticket, FAILED, "cannot call the counter");
}

EXPORT("cabi_realloc") void *cabi_realloc(void *old, size_t old_len, size_t align, size_t len) {
    (void)old_len, (void)align;
    void *room = realloc(old, len + 1);
    if (!room) abort();
    return room;
}

EXPORT("init") void init(uint32_t format, uint8_t *args, size_t len) {
    (void)format, (void)len;
    free(args);
    uint64_t dice;
    if (getentropy(&dice, sizeof dice)) exit(1);
    printf("started at %lld with %" PRIu64 "\n", (long long)time(NULL), dice);
}

EXPORT("handle") void handle(uint32_t kind, uint64_t source, uint64_t id, uint32_t format, uint8_t *body, size_t len) {
    (void)source;
    uint64_t wanted = hash("note(String)->()");
    if (kind == REQUEST && format == BINARY && len >= 8 && !memcmp(body, &wanted, 8)) note(id, body + 8, body + len);
    else if (kind == REQUEST) refuse(id, UNKNOWN_METHOD, "there is only note, in the binary format");
    else if (kind == REPLY) mail_reply(id, BINARY, "", 0);
    else if (kind == FAILURE) mail_fail(id, FAILED, body, len);
    free(body);
}
