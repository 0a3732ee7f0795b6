//! Flink's functions of text and of JSON, by DataFusion's where it has them and else by kernels.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_sql::sqlparser::ast::{Expr, FunctionArgumentClause, JsonNullClause, Spanned};
use tidejoin_columnar::{batch_of, conform, map_type, strings};
use tidejoin_formats::Format;
use tidejoin_formats::marks::HOLDS_JSON;
use tidejoin_formats::text::json_path::JsonPath;
use tidejoin_formats::write::each_record;
use tidejoin_operators::Error;
use tidejoin_plan::kernel::{Call, Computed, Kernel};
use tidejoin_plan::{Checked, Mistake};

use super::catalog::Catalog;
use super::flink::template;
use super::interval::text_of;

pub(super) const TRANSLATED: [&str; 14] = [
    "regexp",
    "regexp_extract",
    "split",
    "split_index",
    "locate",
    "truncate",
    "to_base64",
    "from_base64",
    "hex",
    "parse_url",
    "str_to_map",
    "json_value",
    "json_exists",
    "json_object",
];

/// A kernel whose arguments from `first_text` on are mostly constants.
fn kernel(
    name: &'static str,
    result: DataType,
    first_text: usize,
    body: fn(&Call<'_>, &[String]) -> Computed,
) -> Kernel {
    Kernel::giving(name, result, move |call| call.by_texts(first_text..call.count(), &body))
}

fn json_object(call: &Call<'_>, names: &[String]) -> Computed {
    let (count, holds_json) = (names.len() - 1, &names[names.len() - 1]);
    let columns = (0..count).map(|index| call.array(index)).collect::<Result<Vec<_>, _>>()?;
    let fields =
        names.iter().zip(&columns).zip(holds_json.chars()).map(|((name, column), flag)| {
            let field = Field::new(name, column.data_type().clone(), true);
            if flag == '1' { field.with_metadata([(HOLDS_JSON, "")]) } else { field }
        });
    let (schema, rows) = (Schema::new(Vec::from_iter(fields)).into(), columns[0].len());
    Ok(Arc::new(each_record(&batch_of(&schema, columns, rows)?, Format::Json)?))
}

pub(super) fn functions() -> [Kernel; 11] {
    use DataType::{Boolean, Int32, Utf8};
    let converted = |call: &Call<'_>| conform(&call.array(0)?, call.result);
    [
        kernel("__regexp_extract", Utf8, 1, |call, given| {
            let group = given[1]
                .parse()
                .map_err(|_| Error::failed("the group must be a whole number from 0"))?;
            strings::extract(&call.array(0)?, &given[0], group, given.get(2).map(String::as_str))
        }),
        kernel("__split_index", Utf8, 2, |call, given| {
            strings::split_index(&call.array(0)?, &given[0], &call.array(1)?)
        }),
        kernel("__locate", Int32, 3, |call, _| {
            strings::locate(&call.array(0)?, &call.array(1)?, &call.array(2)?)
        }),
        kernel("__hex", Utf8, 1, |call, _| strings::hex(&call.array(0)?)),
        kernel("__parse_url", Utf8, 1, |call, given| {
            strings::url_part(&call.array(0)?, &given[0], given.get(1).map(String::as_str))
        }),
        kernel("__str_to_map", map_type(Utf8, Utf8), 1, |call, given| {
            strings::to_map(&call.array(0)?, &given[0], &given[1])
        }),
        kernel("__json_value", Utf8, 1, |call, given| {
            Ok(Arc::new(
                JsonPath::new(&given[0])?.values(conform(&call.array(0)?, &Utf8)?.as_string()),
            ))
        }),
        kernel("__json_exists", Boolean, 1, |call, given| {
            Ok(Arc::new(
                JsonPath::new(&given[0])?
                    .exists(conform(&call.array(0)?, &Utf8)?.as_string(), given[1] == "true"),
            ))
        }),
        // DataFusion would truncate an integer as a float, and lose its last digits.
        Kernel::new(
            "__exact",
            |types, _| {
                Ok(match &types[0] {
                    own if own.is_integer() => DataType::Decimal128(20, 0),
                    own => own.clone(),
                })
            },
            converted,
        ),
        Kernel::new(
            "__typed_as",
            |types, _| Ok(types[usize::from(types[1].is_integer())].clone()),
            converted,
        ),
        // The values, their names, and a digit for each that says whether it is JSON already.
        Kernel::giving("__json_object", Utf8, |call| {
            call.by_texts(call.count() / 2..call.count(), &json_object)
        }),
    ]
}

/// As in Flink, the members are in the order of their names.
fn object_of(arguments: &[&Expr], at: &Expr) -> Checked<Expr> {
    let (pairs, []) = arguments.as_chunks::<2>() else {
        return Err(Mistake::new(at.span(), "write it as JSON_OBJECT('name' VALUE value, ...)"));
    };
    let named = pairs.iter().map(|[name, value]| {
        let text = text_of(name).ok_or_else(|| {
            Mistake::new(name.span(), "the names of JSON_OBJECT must be texts in quotes")
        })?;
        Ok((text, (*name, *value)))
    });
    let (names, values): (Vec<_>, Vec<_>) =
        named.collect::<Checked<std::collections::BTreeMap<_, _>>>()?.into_values().unzip();
    if names.is_empty() {
        return template("'{}'", &[]);
    }
    let is_object = |value: &&Expr| matches!(value, Expr::Nested(inner) if matches!(&**inner, Expr::Function(call) if call.name.to_string() == "__json_object"));
    let flags =
        String::from_iter(values.iter().map(|value| if is_object(value) { '1' } else { '0' }));
    let places = String::from_iter((1..=2 * names.len()).map(|number| format!("${number}, ")));
    template(&format!("__json_object({places}'{flags}')"), &[values, names].concat())
}

/// The replacement for a call, if its function is one of these.
pub(super) fn call(
    whole: &Expr,
    name: &str,
    arguments: &[&Expr],
    clauses: &[FunctionArgumentClause],
    catalog: &Catalog,
) -> Checked<Option<Expr>> {
    if let ("json_value" | "json_exists", [_, path]) = (name, arguments)
        && let Some(text) = text_of(path)
    {
        JsonPath::new(&text).map_err(|error| Mistake::new(path.span(), error))?;
    }
    let sql = match (name, arguments.len(), clauses) {
        (
            "json_object",
            _,
            [] | [FunctionArgumentClause::JsonNullClause(JsonNullClause::NullOnNull)],
        ) => return object_of(arguments, whole).map(Some),
        ("json_value", 2, [FunctionArgumentClause::JsonReturningClause(returning)]) => {
            format!("TRY_CAST(__json_value($1, $2) AS {})", returning.data_type)
        }
        (_, _, [clause, ..]) if TRANSLATED.contains(&name) => {
            return Err(Mistake::new(
                whole.span(),
                format!("{clause} is not supported in {}. Leave it out", name.to_uppercase()),
            ));
        }
        ("json_value", 2, _) => "__json_value($1, $2)".into(),
        ("json_exists", 2, _) => {
            format!("__json_exists($1, $2, {})", !catalog.is_as_in_flink("JSON_EXISTS of a null"))
        }
        ("regexp", 2, _) => "regexp_like($1, $2)".into(),
        ("regexp_extract", count @ (2 | 3), _) => {
            let otherwise =
                if catalog.is_as_in_flink("REGEXP_EXTRACT with no match") { "" } else { ", ''" };
            format!("__regexp_extract($1, $2, {}{otherwise})", if count == 2 { "0" } else { "$3" })
        }
        ("split", 2, _) => "string_to_array($1, $2)".into(),
        ("split_index", 3, _) => "__split_index($1, $3, $2)".into(),
        ("locate", 2, _) => "strpos($2, $1)".into(),
        ("locate", 3, _) => "__locate($1, $2, $3)".into(),
        ("truncate", 1, _) => "__typed_as(trunc(__exact($1)), $1)".into(),
        ("truncate", 2, _) => "__typed_as(trunc(__exact($1), $2), $1)".into(),
        ("md5", 1, _) => "arrow_cast(md5($1), 'Utf8')".into(),
        ("sha224" | "sha256" | "sha384" | "sha512", 1, _) => format!("encode({name}($1), 'hex')"),
        ("to_base64", 1, _) => "encode($1, 'base64pad')".into(),
        ("from_base64", 1, _) => "CAST(decode($1, 'base64pad') AS STRING)".into(),
        ("hex", 1, _) => "__hex($1)".into(),
        ("parse_url", 2, _) => "__parse_url($1, $2)".into(),
        ("parse_url", 3, _) => "__parse_url($1, $2, $3)".into(),
        ("str_to_map", 1, _) => "__str_to_map($1, ',', '=')".into(),
        ("str_to_map", 3, _) => "__str_to_map($1, $2, $3)".into(),
        _ => return Ok(None),
    };
    template(&sql, arguments).map(Some)
}
