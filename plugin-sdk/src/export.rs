/// Exports `process`, `classify` or both as the plugin.
///
/// With `settings = MyType`, the route's `settings` are read into that serde type once per instance,
/// and each function takes `&MyType` as its last argument. Settings that do not fit are refused before
/// any record is read; `#[serde(try_from = "…")]` is the place for further checks.
///
/// ```
/// use nixie_sdk::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Settings {
///     output: String,
/// }
///
/// fn process(message: &Message, settings: &Settings) -> Result<(), Failure> {
///     message.forward(&settings.output);
///     Ok(())
/// }
///
/// nixie_sdk::export!(process, settings = Settings);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! export {
    (process, classify, settings = $settings:ty $(,)?) => { $crate::__configured!($settings, process, classify); };
    ($role:ident, settings = $settings:ty $(,)?) => { $crate::__configured!($settings, $role); };
    ($($role:ident),+ $(,)?) => { $($crate::__role!($role);)+ };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __configured {
    ($settings:ty, $($role:ident),+) => {
        const _: () = {
            ::std::thread_local! {
                static NIXIE_SETTINGS: ::std::cell::OnceCell<$settings> = const { ::std::cell::OnceCell::new() };
            }

            #[cfg(target_arch = "wasm32")]
            const _: () = {
                struct NixieLifecycle;
                impl $crate::guest::Lifecycle for NixieLifecycle {
                    fn configure(json: ::std::string::String) -> ::std::result::Result<(), ::std::string::String> {
                        NIXIE_SETTINGS.with(|settings| $crate::guest::configure(&json, settings))
                    }
                }
                $crate::guest::lifecycle::export_lifecycle!(NixieLifecycle with_types_in $crate::guest::lifecycle);
            };

            $($crate::__role!($role, NIXIE_SETTINGS);)+
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __call {
    ($function:ident($($argument:ident),+)) => { $function($($argument),+) };
    ($function:ident($($argument:ident),+), $settings:ident) => {
        $settings.with(|settings| $function($($argument),+, settings.get().expect("the host configures first")))
    };
}

// The function pointers exist natively too, so that `cargo test` checks the signatures.
#[doc(hidden)]
#[macro_export]
macro_rules! __role {
    (process $(, $settings:ident)?) => {
        const _: () = {
            #[allow(dead_code, reason = "natively nothing calls it, and the author's code would count as unused")]
            const _PROCESS: fn(&$crate::Message) -> ::std::result::Result<(), $crate::Failure> =
                |message| $crate::__call!(process(message) $(, $settings)?);

            #[cfg(target_arch = "wasm32")]
            const _: () = {
                use $crate::guest::types;
                struct NixieProcessor;
                impl $crate::guest::Processor for NixieProcessor {
                    fn process(message: &types::Message) -> ::std::result::Result<(), types::Failure> {
                        $crate::guest::process(message, _PROCESS)
                    }
                }
                impl $crate::guest::BatchProcessor for NixieProcessor {
                    fn process_batch(
                        message: &types::Message,
                        values: ::std::vec::Vec<u8>,
                        offsets: ::std::vec::Vec<u32>,
                    ) {
                        $crate::guest::process_batch(message, &values, &offsets, _PROCESS)
                    }
                }
                $crate::guest::processor::export_processor!(NixieProcessor with_types_in $crate::guest::processor);
            };
        };
    };
    (classify $(, $settings:ident)?) => {
        const _: () = {
            #[allow(dead_code, reason = "natively nothing calls it, and the author's code would count as unused")]
            const _CLASSIFY: fn(&$crate::Message, &$crate::Failure) -> ::std::option::Option<$crate::Verdict> =
                |message, failure| $crate::__call!(classify(message, failure) $(, $settings)?);

            #[cfg(target_arch = "wasm32")]
            const _: () = {
                use $crate::guest::types;
                struct NixieClassifier;
                impl $crate::guest::Classifier for NixieClassifier {
                    fn classify(message: &types::Message, failure: types::Failure) -> ::std::option::Option<types::Verdict> {
                        $crate::guest::classify(message, failure, _CLASSIFY)
                    }
                }
                $crate::guest::classifier::export_classifier!(NixieClassifier with_types_in $crate::guest::classifier);
            };
        };
    };
}
