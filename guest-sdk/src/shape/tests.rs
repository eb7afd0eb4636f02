#![allow(dead_code)]

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU8;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::*;

/// The shape of a method that returns a `T`, and whether it is complete.
fn trace<T: DeserializeOwned>() -> (String, bool) {
    let (tracer, mut text) = (Tracer::run(&[part::<T>]), String::new());
    append(&tracer, "; ", &mut text);
    (text.strip_prefix("() -> ").unwrap().into(), tracer.is_complete())
}

#[track_caller]
fn assert_shape<T: DeserializeOwned>(text: &str) {
    assert_eq!(trace::<T>(), (text.into(), true));
}

#[derive(Deserialize)]
struct Pay {
    gems: u64,
    gold: u64,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Picky;

impl TryFrom<String> for Picky {
    type Error = &'static str;

    fn try_from(_: String) -> Result<Self, &'static str> {
        Err("never")
    }
}

#[test]
fn the_fingerprint_of_a_released_shape_never_changes() {
    static SHAPE: Shape = Shape::new(&[part::<Pay>, part::<crate::Target>, part::<Option<i8>>], "Pay");
    let mut line = String::new();
    SHAPE.describe(0xab, false, &mut line);
    assert_eq!(
        line,
        "00000000000000ab\tcompact\t(Pay, Compact) -> Option<i8>\tPay = {gems: u64, gold: u64}\t\
         Compact = Address(u64) | Name(String)\n"
    );
    assert_eq!([SHAPE.format(), SHAPE.format()], [0xb5b3_70aa; 2]);
}

#[test]
fn each_kind_of_change_gives_another_fingerprint() {
    macro_rules! formats {
        ($($item:item)*) => {[$({
            #[derive(Deserialize)]
            $item
            Shape::new(&[part::<Vec<Option<T>>>], "").format()
        }),*]};
    }
    let formats = formats! {
        struct T { a: u8, b: u8 }
        struct T { b: u8, a: u8 }
        struct T { a: u8, c: u8 }
        struct T { a: u8, b: i8 }
        struct T { a: u8, b: u8, c: () }
        struct T { a: u8, #[serde(skip)] b: u8 }
        struct T { a: u8, b: Option<u8> }
        struct T { a: u8, b: Vec<u8> }
        struct T(u8, u8);
        struct T([u8; 2]);
        struct T([u8; 3]);
        struct T(BTreeMap<u8, i8>);
        struct T(BTreeMap<i8, u8>);
        enum T { A, B }
        enum T { B, A }
        enum T { A, B, C }
        enum T { A, B(u8) }
        enum T { A, B { a: u8, b: u8 } }
        enum T { A, B { b: u8, a: u8 } }
    };
    for (index, format) in formats.iter().enumerate() {
        assert!(format::has_fingerprint(*format) && !formats[..index].contains(format), "{index}");
    }
}

#[test]
fn every_variant_and_container_is_entered() {
    #[derive(Deserialize)]
    struct Unit;
    #[derive(Deserialize)]
    enum Never {}
    #[derive(Deserialize)]
    enum All {
        A,
        B(Option<Vec<Pay>>),
        C(NonZeroU8, Unit, BTreeMap<String, (bool, f32)>),
        D { wait: Duration, never: Never },
    }
    assert_shape::<All>(
        "All; All = A | B(Option<[Pay]>) | C(u8, Unit, Map<String, (bool, f32)>) | D{wait: Duration, never: Never}; \
         Pay = {gems: u64, gold: u64}; Unit = (); Duration = {secs: u64, nanos: u32}; Never = ",
    );
    assert!(trace::<(SocketAddr, crate::Error, crate::net::Handover<crate::net::TcpStream>, u8)>().1);
}

#[test]
fn a_recursive_type_is_traced_even_if_its_first_variants_recur() {
    #[derive(Deserialize)]
    enum Sum {
        Add(Box<Sum>, Box<Term>, u8),
        Just(Term),
    }
    #[derive(Deserialize)]
    enum Term {
        Group(Box<Sum>, i8),
        Twice(Box<Term>, char),
        Number(i64),
    }
    assert_shape::<(Sum, bool)>(
        "(Sum, bool); Sum = Add(Sum, Term, u8) | Just(Term); Term = Group(Sum, i8) | Twice(Term, char) | Number(i64)",
    );
}

#[test]
fn two_uses_of_a_generic_type_are_two_types() {
    #[derive(Deserialize)]
    struct Id<T>(T);
    assert_shape::<(Id<u8>, Id<Id<i8>>, Id<u8>)>("(Id, Id', Id); Id = (u8); Id' = (Id''); Id'' = (i8)");
}

#[test]
fn no_value_is_made_up_for_a_field_of_a_struct() {
    #[derive(Deserialize)]
    #[serde(from = "u8")]
    struct Touchy;
    impl From<u8> for Touchy {
        fn from(_: u8) -> Self {
            panic!("a value was made up")
        }
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Form {
        a: Picky,
        b: Touchy,
        c: Vec<Picky>,
    }
    assert_shape::<Form>("Form; Form = {a: String, b: u8, c: [String]}");
}

#[test]
fn aliases_leave_a_shape_complete() {
    #[derive(Deserialize)]
    struct Fields {
        #[serde(alias = "b")]
        a: Variants,
    }
    #[derive(Deserialize)]
    enum Variants {
        #[serde(alias = "B")]
        A(u8),
    }
    assert_shape::<Fields>("Fields; Fields = {a: Variants, b: _}; Variants = A(u8) | B_");
}

#[test]
fn what_cannot_be_traced_is_incomplete_and_goes_in_the_dual_format() {
    #[derive(Deserialize)]
    #[serde(tag = "t")]
    enum Internal {
        A,
    }
    #[derive(Deserialize)]
    #[serde(tag = "t", content = "c")]
    enum Adjacent {
        A(u8),
        B(Pay),
    }
    #[derive(Deserialize)]
    struct Flat {
        #[serde(flatten)]
        pay: Pay,
    }
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Tree(Vec<(Tree, Tree)>);
    #[derive(Deserialize)]
    struct Endless(Box<Endless>, u8);
    assert_eq!(trace::<BTreeMap<Picky, Pay>>(), ("Map<String, ?>".into(), false));
    assert_eq!(trace::<Option<serde_json::Value>>(), ("Option<any>".into(), false));
    let others = [trace::<Internal>, trace::<Adjacent>, trace::<Flat>, trace::<Tree>, trace::<Endless>];
    assert_eq!(others.map(|trace| trace().1), [false; 5]);
    assert_eq!(Shape::new(&[part::<(Picky, Pay)>], "").format(), format::DUAL);
}

#[test]
fn a_renamed_field_cannot_break_a_line_of_the_description() {
    #[derive(Deserialize)]
    struct Odd {
        #[serde(rename = "a\tb\n")]
        a: u8,
    }
    assert_shape::<Odd>("Odd; Odd = {a b : u8}");
}
