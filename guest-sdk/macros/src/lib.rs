//! The macros of `waspnest-sdk`, which re-exports and documents them.

mod actor;
mod method;
mod protocol;

use proc_macro::TokenStream;

/// Turns a trait into a protocol.
#[proc_macro_attribute]
pub fn protocol(args: TokenStream, item: TokenStream) -> TokenStream {
    let encoding = syn::parse_macro_input!(args);
    let item = syn::parse_macro_input!(item);
    protocol::expand(encoding, item).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes an `impl Actor` the actor of this module.
#[proc_macro_attribute]
pub fn actor(args: TokenStream, item: TokenStream) -> TokenStream {
    let protocols = syn::parse_macro_input!(args with actor::Protocols::parse_terminated);
    let item = syn::parse_macro_input!(item);
    actor::expand(&protocols, &item).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Exports what an `impl Upgrade` needs.
#[proc_macro_attribute]
pub fn upgrade(args: TokenStream, item: TokenStream) -> TokenStream {
    export(args, item, quote::quote!(upgrade))
}

/// Exports what an `impl Durable` needs.
#[proc_macro_attribute]
pub fn durable(args: TokenStream, item: TokenStream) -> TokenStream {
    export(args, item, quote::quote!(durable))
}

fn export(args: TokenStream, item: TokenStream, exports: proc_macro2::TokenStream) -> TokenStream {
    syn::parse_macro_input!(args as syn::parse::Nothing);
    let item: syn::ItemImpl = syn::parse_macro_input!(item);
    let actor = &item.self_ty;
    quote::quote!(#item const _: () = { ::waspnest_sdk::__export!(#actor, #exports); };).into()
}
