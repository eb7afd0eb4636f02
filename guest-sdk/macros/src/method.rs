//! One method of a protocol: what its signature says, and the hash that names it on the wire.

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, GenericArgument, Ident, Pat, PathArguments, ReturnType, TraitItemFn, Type};

/// How the handler reaches the actor's state.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Exclusive,
    Interleaved,
}

/// How the handler's answer reaches the caller.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Value,
    /// `Result<T>`: an error fails the call.
    Fallible,
    /// The method's last argument is a `Reply<T>`, through which it answers.
    Deferred,
}

pub struct Method {
    pub name: Ident,
    pub docs: Vec<syn::Attribute>,
    pub access: Access,
    pub answer: Answer,
    pub args: Vec<(Ident, Type)>,
    /// What the caller gets.
    pub output: Type,
}

impl Method {
    pub fn parse(item: &TraitItemFn) -> syn::Result<Self> {
        let signature = &item.sig;
        if signature.asyncness.is_none() {
            return Err(Error::new_spanned(signature.fn_token, "a handler is an `async fn`"));
        }
        if !signature.generics.params.is_empty() {
            return Err(Error::new_spanned(&signature.generics, "a handler cannot be generic"));
        }
        let mut inputs = signature.inputs.iter();
        let access = match inputs.next() {
            Some(FnArg::Receiver(receiver)) if receiver.reference.is_some() => Access::Exclusive,
            Some(FnArg::Typed(first)) if wrapped(&first.ty, "This").is_some() => Access::Interleaved,
            first => {
                let place = first.map_or(signature.ident.to_token_stream(), ToTokens::to_token_stream);
                return Err(Error::new_spanned(
                    place,
                    "a handler takes `&mut self` to run alone, or `this: This<Self>` to interleave",
                ));
            }
        };
        let mut args = inputs.map(argument).collect::<syn::Result<Vec<_>>>()?;
        let deferred = args.last().and_then(|(_, ty)| wrapped(ty, "Reply")).cloned();
        let (answer, output) = match (deferred, &signature.output) {
            (Some(output), ReturnType::Default) => {
                args.pop();
                (Answer::Deferred, output)
            }
            (Some(_), returned) => {
                return Err(Error::new_spanned(returned, "a handler with a `Reply` returns nothing"));
            }
            (None, ReturnType::Default) => (Answer::Value, syn::parse_quote!(())),
            (None, ReturnType::Type(_, ty)) => match wrapped(ty, "Result") {
                Some(output) => (Answer::Fallible, output.clone()),
                None => (Answer::Value, (**ty).clone()),
            },
        };
        if let Some((_, ty)) = args.iter().find(|(_, ty)| wrapped(ty, "Reply").is_some()) {
            return Err(Error::new_spanned(ty, "the `Reply` is a handler's last argument"));
        }
        owned(&output)?;
        let docs = item.attrs.iter().filter(|attr| attr.path().is_ident("doc")).cloned().collect();
        Ok(Self { name: signature.ident.clone(), docs, access, answer, args, output })
    }

    pub fn wire_name(&self) -> String {
        self.name.unraw().to_string()
    }

    /// 64-bit FNV-1a of `name(type,type)->type`. Compiled guests depend on this.
    pub fn hash(&self) -> u64 {
        let args: Vec<_> = self.args.iter().map(|(_, ty)| spell(ty)).collect();
        format!("{}({})->{}", self.wire_name(), args.join(","), spell(&self.output))
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
    }

    /// The types of the arguments, and then that of the reply.
    pub fn types(&self) -> impl Iterator<Item = &Type> {
        self.args.iter().map(|(_, ty)| ty).chain([&self.output])
    }

    /// The types whose spelling does not say what they hold, each once, or `None` if all are plain. Two sides with the
    /// same hash agree on this.
    pub fn own_types(&self) -> Option<String> {
        let mut names = Vec::new();
        for name in self.types().filter(|ty| !is_plain(ty)).map(spell) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        (!names.is_empty()).then(|| names.join(" or "))
    }

    /// This method's line of JSON in the module's `waspnest.methods` section.
    pub fn description(&self) -> String {
        let args: Vec<_> =
            self.args.iter().map(|(name, ty)| format!("[\"{}\",{:?}]", name.unraw(), spell(ty))).collect();
        let (name, args, returns) = (self.wire_name(), args.join(","), spell(&self.output));
        format!("{{\"name\":\"{name}\",\"args\":[{args}],\"returns\":{returns:?}}}\n")
    }
}

fn argument(input: &FnArg) -> syn::Result<(Ident, Type)> {
    match input {
        FnArg::Typed(typed) if let Pat::Ident(pattern) = &*typed.pat => {
            owned(&typed.ty)?;
            Ok((pattern.ident.clone(), (*typed.ty).clone()))
        }
        _ => Err(Error::new_spanned(input, "give this argument a plain name")),
    }
}

fn owned(ty: &Type) -> syn::Result<()> {
    match ty {
        Type::Reference(_) | Type::ImplTrait(_) => {
            Err(Error::new_spanned(ty, "this travels to another actor: use an owned type, such as `String`"))
        }
        _ => Ok(()),
    }
}

/// The `T` of `wrapper<T>`.
fn wrapped<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    if let Type::Path(path) = ty
        && let Some(last) = path.path.segments.last()
        && last.ident == wrapper
        && let PathArguments::AngleBracketed(generics) = &last.arguments
        && generics.args.len() == 1
        && let GenericArgument::Type(inner) = &generics.args[0]
    {
        return Some(inner);
    }
    None
}

/// Whether the type is made only of primitives and the containers of `std`.
fn is_plain(ty: &Type) -> bool {
    const LEAVES: &str = "bool char str String u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64";
    const CONTAINERS: &str = "Option Result Box Vec VecDeque BTreeMap BTreeSet HashMap HashSet";
    let is_among = |names: &str, name: &Ident| names.split(' ').any(|known| name == known);
    match ty {
        Type::Group(group) => is_plain(&group.elem),
        Type::Paren(paren) => is_plain(&paren.elem),
        Type::Slice(slice) => is_plain(&slice.elem),
        Type::Tuple(tuple) => tuple.elems.iter().all(is_plain),
        Type::Array(array) => array.len.to_token_stream().to_string().parse::<usize>().is_ok() && is_plain(&array.elem),
        Type::Path(path) if let (None, Some(last)) = (&path.qself, path.path.segments.last()) => {
            match &last.arguments {
                PathArguments::None => is_among(LEAVES, &last.ident),
                PathArguments::AngleBracketed(generics) => {
                    let is_plain = |arg: &GenericArgument| matches!(arg, GenericArgument::Type(ty) if is_plain(ty));
                    is_among(CONTAINERS, &last.ident) && generics.args.iter().all(is_plain)
                }
                PathArguments::Parenthesized(_) => false,
            }
        }
        _ => false,
    }
}

/// A type without spaces or module paths, so that moving an import changes no hash.
fn spell(ty: &Type) -> String {
    struct LastSegment;
    impl VisitMut for LastSegment {
        fn visit_path_mut(&mut self, path: &mut syn::Path) {
            path.leading_colon = None;
            path.segments = path.segments.last().cloned().into_iter().collect();
            visit_mut::visit_path_mut(self, path);
        }
    }
    let mut ty = ty.clone();
    LastSegment.visit_type_mut(&mut ty);
    let text: String = ty.to_token_stream().to_string().split_whitespace().collect();
    // A formatter adds a comma when it breaks a list over several lines.
    text.replace(",>", ">").replace(",)", ")")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(signature: &str) -> u64 {
        Method::parse(&syn::parse_str(signature).unwrap()).unwrap().hash()
    }

    #[test]
    fn the_hash_of_a_released_signature_never_changes() {
        assert_eq!(hash("async fn add(&mut self, n: i64) -> i64;"), 0x0584_3e91_94c7_f938);
    }

    #[test]
    fn only_a_method_with_types_of_its_own_has_a_shape() {
        let own =
            |rest| Method::parse(&syn::parse_str(&format!("async fn m(&self, {rest};")).unwrap()).unwrap().own_types();
        assert_eq!(own("a: [u8; 16], b: std::vec::Vec<(String, Option<i64>)>) -> Result<BTreeMap<u8, ()>>"), None);
        assert_eq!(own("a: Pay, b: u8, c: Vec<x::Id>) -> Pay").unwrap(), "Pay or Vec<Id>");
        assert_eq!(own("a: [u8; LEN], reply: Reply<Page<u8>>)").unwrap(), "[u8;LEN] or Page<u8>");
    }

    #[test]
    fn the_hash_ignores_what_a_caller_cannot_see() {
        let plain = hash("async fn get(&mut self, key: Vec<String>) -> u8;");
        for same in [
            "async fn get(&self, other: std::vec::Vec<::std::string::String,>) -> u8;",
            "async fn get(this: This<Self>, key: Vec<String>) -> Result<u8>;",
            "async fn get(&mut self, key: Vec<String>, reply: Reply<u8>);",
        ] {
            assert_eq!(hash(same), plain, "{same}");
        }
    }

    #[test]
    fn the_hash_follows_the_name_and_the_types() {
        let plain = hash("async fn get(&mut self, key: u32) -> u8;");
        for other in [
            "async fn put(&mut self, key: u32) -> u8;",
            "async fn get(&mut self, key: i32) -> u8;",
            "async fn get(&mut self, key: u32) -> i8;",
            "async fn get(&mut self, key: u32, more: ()) -> u8;",
        ] {
            assert_ne!(hash(other), plain, "{other}");
        }
    }
}
