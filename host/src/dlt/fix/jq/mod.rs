//! A jq expression, on one JSON value. jaq runs it, and is corrected where it would give another result than jq.

mod input;
mod paths;
mod rewrite;

use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars, data, native};
use jaq_json::{Error, Num, Val, ValR};
use jaq_std::ValT;

use super::JqError;

/// The expression is compiled as a definition of this name, since jaq takes a syntax tree only in that form.
const MAIN: &str = "_main";
/// A float holds every whole number below this.
const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

type Data = data::JustLut<Val>;
type Program = jaq_core::Filter<Data>;

pub fn compile(expression: &str) -> Result<Program, JqError> {
    let arena = Arena::default();
    let Some(mut body) = load::parse(expression, |parser| parser.term()) else {
        return Err(syntax_error(expression));
    };
    rewrite::like_jq(&mut body);
    let corrections = load::parse(include_str!("defs.jq"), |parser| parser.defs()).expect("the tests parse it");
    let library = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()).chain(corrections);
    #[allow(clippy::map_identity, reason = "it shortens the lifetime of the definitions to that of the expression")]
    let definitions =
        library.map(|definition| -> Def<&str> { definition }).chain([Def { name: MAIN, args: Vec::new(), body }]);
    let modules = Loader::new(definitions).load(&arena, File { code: MAIN, path: () }).expect("it is one name");

    let own = [
        native::run::<Data>(("fromjson", native::v(0), |(_, text)| native::bome(from_json(&text)))),
        native::run::<Data>(("_whole", native::v(0), |(_, value)| native::bome(Ok(whole_numbers(value))))),
        native::run::<Data>(("_delpaths", native::v(1), |call| native::unary(call, paths::delete))),
    ];
    let json_funs = jaq_json::funs().filter(|(name, ..)| *name != "fromjson").chain(own);
    let compiler = Compiler::default().with_funs(jaq_core::funs().chain(jaq_std::funs()).chain(json_funs));
    compiler.compile(modules).map_err(|errors| {
        let (name, kind) = &errors[0].1[0];
        JqError::Undefined { kind: kind.as_str().into(), name: name.to_string() }
    })
}

/// Only the loader says what is wrong with an expression.
fn syntax_error(expression: &str) -> JqError {
    let arena = Arena::default();
    let errors = Loader::new([]).load(&arena, File { code: expression, path: () }).err().unwrap_or_default();
    let (wanted, rest) = match errors.first().map(|(_, error)| error) {
        Some(load::Error::Lex(errors)) => (errors[0].0.as_str(), errors[0].1),
        Some(load::Error::Parse(errors)) => (errors[0].0.as_str(), errors[0].1),
        _ => return JqError::Imports,
    };
    let at = if rest.is_empty() { "its end".into() } else { format!("`{rest}`") };
    JqError::Syntax { expected: wanted.into(), at }
}

/// jaq's own `fromjson` has no limit on depth, so a text inside a value could overflow the stack.
fn from_json(text: &Val) -> ValR {
    input::parse(text.try_as_utf8_bytes()?)
        .map_err(|cause| Error::str(format_args!("`fromjson` cannot read its text: {cause}")))
}

/// jq has one kind of number, and writes a computed 5 without `.0`. A number from the input keeps its own text.
fn whole_numbers(value: Val) -> Val {
    match value {
        Val::Num(Num::Float(number)) if number.fract() == 0.0 && number.abs() < MAX_EXACT => {
            Val::Num(Num::Int(number as isize))
        }
        other => other,
    }
}

fn with_whole_numbers(value: &Val) -> Val {
    match value {
        Val::Arr(items) => items.iter().map(with_whole_numbers).collect(),
        Val::Obj(fields) => {
            Val::obj(fields.iter().map(|(key, field)| (key.clone(), with_whole_numbers(field))).collect())
        }
        other => whole_numbers(other.clone()),
    }
}

/// Returns `None` if the result equals the input, which then keeps its spacing.
pub fn run(program: &Program, value: &[u8]) -> Result<Option<Vec<u8>>, JqError> {
    let input = input::parse(value).map_err(|cause| JqError::NotJson { cause })?;
    let mut results = program.id.run((Ctx::<Data>::new(&program.lut, Vars::new([])), input.clone()));
    let result = match results.next().ok_or(JqError::NoResult)? {
        Ok(result) => result,
        Err(stop) => {
            let cause = stop.get_err().map_or("it halts".into(), |error| error.to_string());
            return Err(JqError::Failed { cause });
        }
    };
    if results.next().is_some() {
        return Err(JqError::SeveralResults);
    }
    // They are compared as text, since 2.0 equals 2 and a consumer may take only one of them.
    let written = to_text(&with_whole_numbers(&result))?;
    serde_json::from_slice::<serde::de::IgnoredAny>(&written)
        .map_err(|error| JqError::ResultNotJson { cause: error.to_string() })?;
    Ok((written != to_text(&input)?).then_some(written))
}

fn to_text(value: &Val) -> Result<Vec<u8>, JqError> {
    let mut text = Vec::new();
    let written = jaq_json::write::write(&mut text, &Default::default(), 0, value);
    written.map(|()| text).map_err(|error| JqError::Failed { cause: error.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_form_of_a_number_is_a_change_and_spacing_is_not() {
        let fixed = |expression| run(&compile(expression).unwrap(), br#"{"n": 2.0}"#).unwrap();
        assert_eq!([fixed(".n |= floor"), fixed(".")], [Some(br#"{"n":2}"#.into()), None]);
    }

    #[test]
    fn the_results_are_those_of_jq() {
        let value = r#"{"a":1,"l":[1,2,3,4],"z":{"x":null,"y":"1.5"}}"#;
        for expression in [
            "del(.l[0,1])",
            "del(.l[0,-1])",
            "del(.l[1:3], .l[0])",
            "del(.l[] | select(. > 1))",
            "del(.a)",
            "del(.none.deeper, .l[9], .z.x)",
            r#"delpaths([["l",0],["l",1],["a"]])"#,
            "del(.. | nulls)",
            ".a |= empty",
            "500/100",
            r#"{n: "\(2.5 * 2)", at: .l[4/2], root: (16 | sqrt), text: (16 | sqrt | tostring)}"#,
            ".a /= 1 | .l[] *= 1.5",
            ".new.deep.field = .a",
            ".new[2] = 1 | .l[5] = 0",
            ".l[1:3] = [0]",
            ".count += 1 | .z.x //= 3 | .more.list += [1]",
            ".z.y |= tonumber",
            r#"setpath(["p","q"]; 1)"#,
            r#"[{name: "a", value: 1}, {Key: "b", Value: 2}] | from_entries"#,
            r#"[1, null, "b"] | join("-")"#,
            r#".l | @csv + " " + @tsv"#,
            "[.l[] | IN(1, 3)]",
            "[paths(scalars)]",
            r#"["007", "1.50"] | map(tonumber + 0)"#,
        ] {
            let script = r#"printf %s "$1" | jq -cj "$2 | tojson""#;
            let jq = std::process::Command::new("sh").args(["-c", script, "sh", value, expression]).output().unwrap();
            assert!(jq.status.success(), "{expression}: {}", String::from_utf8_lossy(&jq.stderr));
            let ours = run(&compile(expression).unwrap(), value.as_bytes()).unwrap().unwrap();
            assert_eq!(String::from_utf8(ours), String::from_utf8(jq.stdout), "{expression}");
        }
    }

    #[test]
    fn what_real_serializers_write_can_be_fixed_and_untouched_numbers_keep_their_text() {
        let fixed = |value: &str| {
            let fixed = run(&compile(".n = 1").unwrap(), value.as_bytes());
            fixed.map(|value| String::from_utf8(value.unwrap()).unwrap()).ok()
        };
        assert_eq!(fixed("\u{feff}{\"n\": 0}\r\n").unwrap(), r#"{"n":1}"#);
        assert_eq!(fixed(r#"{"n":NaN,"s":"NaN"}"#).unwrap(), r#"{"n":1,"s":"NaN"}"#);
        assert_eq!(fixed(r#"{"n":-Infinity,"s":"\ud83d"}"#).unwrap(), "{\"n\":1,\"s\":\"\u{fffd}\"}");
        let numbers = "[10.10,2.0,1E+400,123456789012345678901]";
        assert_eq!(fixed(&format!(r#"{{"l":{numbers}}}"#)).unwrap(), format!(r#"{{"l":{numbers},"n":1}}"#));
        let too_deep = format!(r#"{{"l":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        assert_eq!([r#"{"other":NaN}"#, "{1:2}", &too_deep].map(fixed), [None, None, None]);
    }
}
