//! Changes an expression's operators to mean what they do in jq. `defs.jq` has the functions that they become.
//!
//! jaq's assignments create no missing parent, and reorder an object's keys when they delete one. Its arithmetic gives
//! floats, which it writes with `.0`.

use std::mem::take;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::Part;

const OPERAND: &str = "$_operand";

type Tree<'a> = Term<&'a str>;

pub fn like_jq(term: &mut Tree) {
    children(term).into_iter().for_each(like_jq);
    *term = match take(term) {
        Term::Str(None, parts) => Term::Str(Some("@text"), parts),
        Term::BinOp(left, operator, right) => match operator {
            BinaryOp::Math(_) => whole(Term::BinOp(left, operator, right)),
            BinaryOp::Assign => Term::Call("_assign", vec![*left, *right]),
            BinaryOp::Update => Term::Call("_modify", vec![*left, *right]),
            BinaryOp::UpdateMath(math) => update_with(*left, BinaryOp::Math(math), *right),
            BinaryOp::UpdateAlt => update_with(*left, BinaryOp::Alt, *right),
            _ => Term::BinOp(left, operator, right),
        },
        other => other,
    };
}

fn whole(term: Tree) -> Tree {
    Term::BinOp(term.into(), BinaryOp::Pipe(None), Term::Call("_whole", Vec::new()).into())
}

/// The operand is computed from the whole input, and not from the value at the path.
fn update_with<'a>(paths: Tree<'a>, operator: BinaryOp<&'a str>, operand: Tree<'a>) -> Tree<'a> {
    let update = whole(Term::BinOp(Term::Id.into(), operator, Term::Var(OPERAND).into()));
    let modify = Term::Call("_modify", vec![paths, update]);
    Term::BinOp(operand.into(), BinaryOp::Pipe(Some(Pattern::Var(OPERAND))), modify.into())
}

fn children<'t, 'a>(term: &'t mut Tree<'a>) -> Vec<&'t mut Tree<'a>> {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) | Term::Arr(None) => Vec::new(),
        Term::Str(_, parts) => {
            parts.iter_mut().filter_map(|part| if let StrPart::Term(it) = part { Some(it) } else { None }).collect()
        }
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::Obj(fields) => fields.iter_mut().flat_map(|(key, value)| [key].into_iter().chain(value)).collect(),
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, items, _, steps) => [&mut **items].into_iter().chain(steps).collect(),
        Term::TryCatch(body, handler) => [&mut **body].into_iter().chain(handler.as_deref_mut()).collect(),
        Term::IfThenElse(branches, last) => {
            branches.iter_mut().flat_map(|(condition, then)| [condition, then]).chain(last.as_deref_mut()).collect()
        }
        Term::Def(definitions, rest) => definitions.iter_mut().map(|it| &mut it.body).chain([&mut **rest]).collect(),
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Path(start, path) => {
            let indexes = path.0.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            indexes.flatten().chain([&mut **start]).collect()
        }
    }
}
