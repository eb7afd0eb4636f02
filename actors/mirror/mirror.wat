;; An actor written by hand against wit/actor.wit. It answers each request with the request's own bytes:
;;
;;   waspnest run actors/mirror/mirror.wat &
;;   printf hello | waspnest call mirror --raw
(module
  (import "waspnest:actor/mail" "reply"
    (func $reply (param $ticket i64) (param $format i32) (param $body i32) (param $len i32) (result i32)))
  (import "waspnest:actor/system" "log" (func $log (param $level i32) (param $text i32) (param $len i32)))

  (memory (export "memory") 1)
  (data (i32.const 0) "ready")

  ;; The host asks for room before it writes a body. No body outlives its callback here, so each goes
  ;; to the second page, and the memory grows until it fits.
  (func (export "cabi_realloc") (param i32 i32 i32) (param $len i32) (result i32)
    (local $lacking i32)
    (local.set $lacking
      (i32.sub (i32.add (i32.shr_u (local.get $len) (i32.const 16)) (i32.const 2)) (memory.size)))
    (if (i32.gt_s (local.get $lacking) (i32.const 0))
      (then (drop (memory.grow (local.get $lacking)))))
    (i32.const 65536))

  (func (export "init") (param $format i32) (param $args i32) (param $len i32)
    (call $log (i32.const 3) (i32.const 0) (i32.const 5)))

  ;; Kind 2 is a request, whose id is the ticket to answer. Every other kind is skipped.
  (func (export "handle")
    (param $kind i32) (param $source i64) (param $id i64) (param $format i32) (param $body i32) (param $len i32)
    (if (i32.eq (local.get $kind) (i32.const 2))
      (then (drop (call $reply (local.get $id) (local.get $format) (local.get $body) (local.get $len)))))))
