//! `#[actor]`: writes a module's exports, and the section that lists its methods.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, ImplItem, ItemImpl, Path, Token, parse_quote};

pub type Protocols = Punctuated<Path, Token![,]>;

pub fn expand(protocols: &Protocols, item: &ItemImpl) -> syn::Result<TokenStream> {
    if item.trait_.is_none() || !item.generics.params.is_empty() {
        return Err(Error::new_spanned(item.impl_token, "put this on `impl Actor for YourType`, without generics"));
    }
    let actor = &item.self_ty;
    let served: Vec<_> = protocols.iter().map(|path| quote_spanned!(path.span()=> <#actor as #path>)).collect();
    // A callback that the actor lacks is not exported, so the host need not wake it to run nothing.
    let optional = item.items.iter().filter_map(|member| match member {
        ImplItem::Fn(function) if function.sig.ident == "stop" || function.sig.ident == "signal" => {
            Some(&function.sig.ident)
        }
        _ => None,
    });
    let mut housed = item.clone();
    housed.items.push(parse_quote! {
        #[inline(always)]
        fn __state() -> &'static ::waspnest_sdk::__private::Home<Self> {
            static HOME: ::waspnest_sdk::__private::Home<#actor> = ::waspnest_sdk::__private::Home::empty();
            &HOME
        }
    });
    Ok(quote! {
        #housed

        const _: () = {
            struct Served;

            impl ::waspnest_sdk::__private::Module for Served {
                type Actor = #actor;
                const NAMES: &'static [&'static str] = &[#(#served::__NAMES),*];
                const DESCRIPTIONS: &'static [&'static str] = &[#(#served::__DESCRIPTION),*];

                #[inline(always)]
                fn dispatch<const __IS_SHORT: bool>(_request: &::waspnest_sdk::__private::Request<'_, __IS_SHORT>) -> bool {
                    false #(|| #served::__dispatch(_request))*
                }

                fn describe_shapes() -> ::std::string::String {
                    let mut _lines = ::std::string::String::new();
                    #(#served::__describe_shapes(&mut _lines);)*
                    _lines
                }
            }

            ::waspnest_sdk::__export!(Served);
            #(::waspnest_sdk::__export!(Served, #optional);)*
        };
    })
}
