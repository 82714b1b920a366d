//! Checks the names in a parsed rule, and rewrites it to pay for its work through [`super::costs`].

use std::mem::take;

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators as op};
use cel::{Context, IdedExpr};

use super::costs;
use super::library::LIBRARY;
use super::patterns::{self, Pattern};

/// A pattern that is written out is compiled once, and becomes a variable of this name and its index.
pub const PATTERN_PREFIX: &str = "@pattern";
/// The stack is looked at once in this many levels.
const LEVELS_PER_STACK_CHECK: usize = 6;
const MAX_LEVELS: usize = 200;
const MAP_INSERT: &str = "cel.@mapInsert";
/// How Kubernetes writes what a name in CEL cannot have.
const ESCAPES: [(&str, &str); 4] = [("__dot__", "."), ("__dash__", "-"), ("__slash__", "/"), ("__underscores__", "__")];
const RESERVED_WORDS: &str = "as break const continue else false for function if import in let loop namespace null \
                              package return true var void while";

#[derive(Debug, Default)]
pub struct Rewritten {
    pub expression: IdedExpr,
    /// Of evaluating each node once.
    pub steps: usize,
    pub patterns: Vec<Pattern>,
    /// Each variable that is read, with the field that is taken from it there, if any.
    pub fields: Vec<(String, Option<String>)>,
}

pub fn rewrite(mut expression: IdedExpr, variables: &[&str]) -> Result<Rewritten, String> {
    let mut rewriter = Rewriter { variables, locals: Vec::new(), level: 0, found: Rewritten::default() };
    rewriter.visit(&mut expression)?;
    Ok(Rewritten { expression, ..rewriter.found })
}

struct Rewriter<'a> {
    variables: &'a [&'a str],
    /// The variables of the enclosing loops.
    locals: Vec<String>,
    level: usize,
    found: Rewritten,
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call_of(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args }))
}

fn wrap(expression: &mut IdedExpr, function: &str) {
    *expression = call_of(function, vec![take(expression)]);
}

/// The loops that macros expand to are fast only in the shape that they have, around this variable.
fn is_accumulator(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Ident(name) if name.starts_with('@'))
}

/// Whether the value has been paid for once it is evaluated.
fn is_paid(expression: &IdedExpr) -> bool {
    match &expression.expr {
        Expr::Ident(_) => is_accumulator(expression),
        Expr::Select(select) => select.test,
        Expr::Call(call) => [op::ADD, costs::WHOLE, costs::FUNCTION, costs::METHOD].contains(&call.func_name.as_str()),
        Expr::Comprehension(_) => false,
        _ => true,
    }
}

/// The first name of `a.b.c`.
fn root(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Ident(name) => Some(name),
        Expr::Select(select) => root(&select.operand),
        _ => None,
    }
}

fn unescaped(field: &str) -> String {
    let inner = field.strip_prefix("__").and_then(|it| it.strip_suffix("__"));
    match inner.filter(|inner| RESERVED_WORDS.split(' ').any(|word| word == *inner)) {
        Some(word) => word.to_owned(),
        None => ESCAPES.iter().fold(field.to_owned(), |field, (escape, plain)| field.replace(escape, plain)),
    }
}

fn is_declared(function: &str, is_method: bool, count: usize) -> bool {
    // This one is a closure, which `costs` cannot look up.
    let declared = LIBRARY.function(function).filter(|_| function != "lists.range");
    let mut overloads = declared.into_iter().flat_map(|declared| declared.overloads());
    count <= costs::MAX_ARGUMENTS
        && overloads.any(|overload| overload.is_member_function() == is_method && overload.arg_types().len() == count)
}

impl Rewriter<'_> {
    fn is_local(&self, name: &str) -> bool {
        self.locals.iter().any(|local| local == name)
    }

    fn is_variable(&self, name: &str) -> bool {
        self.is_local(name) || self.variables.contains(&name)
    }

    fn note_read(&mut self, variable: &str, field: Option<&str>) {
        if !self.is_local(variable) {
            self.found.fields.push((variable.to_owned(), field.map(str::to_owned)));
        }
    }

    fn visit(&mut self, expression: &mut IdedExpr) -> Result<(), String> {
        if let Some(name) = root(expression).filter(|name| !self.is_variable(name)) {
            let is_type = cel::Value::resolve_val(expression, &Context::with_env(LIBRARY.clone())).is_ok();
            let unknown = || format!("'{name}' is unknown; a rule can read {}", self.variables.join(", "));
            return if is_type { Ok(()) } else { Err(unknown()) };
        }
        self.level += 1;
        self.found.steps += 2;
        if self.level > MAX_LEVELS {
            return Err("it is nested too deeply".to_owned());
        }
        match &mut expression.expr {
            Expr::Literal(LiteralValue::String(text)) => self.found.steps += text.inner().len() / 16,
            Expr::Literal(LiteralValue::Bytes(bytes)) => self.found.steps += bytes.inner().len() / 16,
            Expr::Literal(_) => {}
            Expr::Ident(name) => self.note_read(name, None),
            Expr::Select(select) => self.select(select)?,
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.whole(element))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err("it is no map".to_owned()) };
                    self.whole(&mut entry.key)?;
                    self.whole(&mut entry.value)?;
                }
            }
            Expr::Struct(_) | Expr::Unspecified => return Err("a rule cannot build a message".to_owned()),
        }
        self.level -= 1;
        Ok(())
    }

    /// Visits an operand that may have any shape.
    fn operand(&mut self, expression: &mut IdedExpr) -> Result<(), String> {
        self.visit(expression)?;
        self.check_stack(expression);
        Ok(())
    }

    fn check_stack(&self, expression: &mut IdedExpr) {
        let is_leaf = matches!(expression.expr, Expr::Ident(_) | Expr::Literal(_));
        if !is_leaf && self.level.is_multiple_of(LEVELS_PER_STACK_CHECK) {
            let operands =
                vec![call_of(costs::DESCEND, vec![]), take(expression), node(Expr::Literal(LiteralValue::Null))];
            *expression = call_of(op::CONDITIONAL, operands);
        }
    }

    /// Visits an operand that will be copied or compared.
    fn whole(&mut self, expression: &mut IdedExpr) -> Result<(), String> {
        self.visit(expression)?;
        if !is_paid(expression) {
            wrap(expression, costs::WHOLE);
        }
        self.check_stack(expression);
        Ok(())
    }

    fn select(&mut self, select: &mut SelectExpr) -> Result<(), String> {
        select.field = unescaped(&select.field);
        self.found.steps += select.field.len() / 16;
        match &select.operand.expr {
            Expr::Ident(variable) => self.note_read(variable, Some(&select.field)),
            _ => self.operand(&mut select.operand)?,
        }
        wrap(&mut select.operand, costs::PARTED);
        Ok(())
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let is_step = call.args.iter().any(is_accumulator);
        match (call.func_name.as_str(), call.args.as_mut_slice()) {
            (op::CONDITIONAL | op::ADD, operands) if is_step => operands.iter_mut().try_for_each(|it| self.visit(it)),
            (op::CONDITIONAL | op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT | op::NOT_STRICTLY_FALSE, all) => {
                all.iter_mut().try_for_each(|operand| self.operand(operand))
            }
            (op::INDEX, [container, key]) => {
                self.operand(container)?;
                wrap(container, costs::PARTED);
                self.whole(key)
            }
            (op::OPT_SELECT | op::OPT_INDEX, [container, key]) => {
                if let (op::OPT_SELECT, Expr::Literal(LiteralValue::String(field))) = (&*call.func_name, &mut key.expr)
                {
                    *field = unescaped(field.inner()).into();
                }
                self.operand(container)?;
                self.whole(key)?;
                // The part is a copy.
                *call = CallExpr {
                    func_name: costs::WHOLE.to_owned(),
                    target: None,
                    args: vec![node(Expr::Call(take(call)))],
                };
                Ok(())
            }
            (op::IN, [sought, container]) => {
                self.whole(sought)?;
                self.operand(container)?;
                wrap(container, costs::SEARCHED);
                Ok(())
            }
            (name, operands) if name == MAP_INSERT || name == op::NEGATE || is_binary_operator(name) => {
                operands.iter_mut().try_for_each(|operand| self.whole(operand))
            }
            _ => self.function(call),
        }
    }

    fn function(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let CallExpr { func_name: mut name, mut target, mut args } = take(call);
        if let Some(Expr::Ident(namespace)) = target.as_ref().map(|target| &target.expr)
            && !self.is_variable(namespace)
            && (LIBRARY.function(&name).is_none() || LIBRARY.function(&format!("{namespace}.{name}")).is_some())
        {
            name = format!("{namespace}.{name}");
            target = None;
        }
        let is_method = target.is_some();
        args.splice(0..0, target.map(|target| *target));
        if !is_declared(&name, is_method, args.len()) {
            let count = args.len() - usize::from(is_method);
            return Err(format!("there is no function {name}() with {count} arguments"));
        }
        args.iter_mut().try_for_each(|argument| self.operand(argument))?;
        if let Some(pattern) = args.get_mut(1)
            && patterns::FUNCTIONS.contains(&name.as_str())
        {
            self.pattern(pattern)?;
        }
        args.insert(0, node(Expr::Literal(LiteralValue::String(name.into()))));
        let func_name = if is_method { costs::METHOD } else { costs::FUNCTION }.to_owned();
        *call = CallExpr { func_name, target: None, args };
        Ok(())
    }

    fn pattern(&mut self, argument: &mut IdedExpr) -> Result<(), String> {
        let Expr::Literal(LiteralValue::String(text)) = &argument.expr else { return Ok(()) };
        let compiled = &mut self.found.patterns;
        let pattern = Pattern::compile(text.inner(), compiled)?;
        argument.expr = Expr::Ident(format!("{PATTERN_PREFIX}{}", compiled.len()));
        compiled.push(pattern);
        Ok(())
    }

    fn comprehension(&mut self, it: &mut ComprehensionExpr) -> Result<(), String> {
        self.operand(&mut it.iter_range)?;
        self.visit(&mut it.accu_init)?;
        if !is_paid(&it.accu_init) {
            wrap(&mut it.accu_init, costs::WHOLE);
        }
        let outer_locals = self.locals.len();
        self.locals.push(it.accu_var.clone());
        self.whole(&mut it.result)?;

        self.locals.push(it.iter_var.clone());
        self.locals.extend(it.iter_var2.clone());
        let outer_steps = take(&mut self.found.steps);
        self.visit(&mut it.loop_cond)?;
        self.visit(&mut it.loop_step)?;
        let steps_per_item = std::mem::replace(&mut self.found.steps, outer_steps);
        self.locals.truncate(outer_locals);

        let steps_per_item = LiteralValue::Int(i64::try_from(steps_per_item).unwrap_or(i64::MAX).into());
        it.iter_range = call_of(costs::ITERATED, vec![take(&mut it.iter_range), node(Expr::Literal(steps_per_item))]);
        Ok(())
    }
}

/// Such as `_+_`.
fn is_binary_operator(name: &str) -> bool {
    let symbol = name.strip_prefix('_').and_then(|name| name.strip_suffix('_'));
    symbol.is_some_and(|symbol| ["+", "-", "*", "/", "%", "==", "!=", "<", "<=", ">", ">="].contains(&symbol))
}
