//! SQL types, as Flink names them, and the Arrow types that hold them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion_sql::sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::Parser;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tidejoin_plan::{Checked, Mistake};

use super::Spellings;
use super::tokens::keyword;

const MAX_NESTING: usize = 32;

/// Reads a column's type. The fields of a `ROW` keep their spelling.
pub(super) fn parse_type(
    parser: &mut Parser<'_>,
    spellings: &Spellings,
    depth: usize,
) -> Checked<DataType> {
    let span = parser.peek_token().span;
    if depth > MAX_NESTING {
        return Err(Mistake::new(span, format!("types can be nested {MAX_NESTING} deep at most")));
    }
    let inner = |parser: &mut Parser<'_>| {
        let inner = parse_type(parser, spellings, depth + 1);
        let _ = parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]);
        inner
    };
    let list = |item| DataType::List(Arc::new(Field::new_list_field(item, true)));
    if parser.parse_keyword(Keyword::ARRAY) {
        parser.expect_token(&Token::Lt)?;
        let item = inner(parser)?;
        parser.expect_token(&Token::Gt)?;
        return Ok(list(item));
    }
    if parser.parse_one_of_keywords(&[Keyword::ROW, Keyword::STRUCT]).is_some() {
        let close = if parser.consume_token(&Token::LParen) {
            Token::RParen
        } else {
            parser.expect_token(&Token::Lt).map(|_| Token::Gt)?
        };
        let mut fields = Vec::new();
        while fields.is_empty() || parser.consume_token(&Token::Comma) {
            let name = spellings.of(&parser.parse_identifier()?);
            fields.push(Field::new(name, inner(parser)?, true));
        }
        parser.expect_token(&close)?;
        return Ok(DataType::Struct(fields.into()));
    }
    if parser.parse_keyword(Keyword::MAP) {
        parser.expect_token(&Token::Lt)?;
        let key = inner(parser)?;
        parser.expect_token(&Token::Comma)?;
        let value = inner(parser)?;
        parser.expect_token(&Token::Gt)?;
        return match key.is_nested() {
            true => Err(Mistake::new(
                span,
                "the keys of a MAP cannot be nested. Declare an ARRAY of ROWs",
            )),
            false => Ok(tidejoin_columnar::map_type(key, value)),
        };
    }
    if parser.parse_keyword(Keyword::MULTISET) {
        return Err(Mistake::new(
            span,
            "MULTISET is not supported. Declare a MAP from each value to its count",
        ));
    }
    let parsed = parser.parse_data_type()?;
    let known = "BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL(p, s), STRING, BYTES, DATE, TIME, \
                 TIMESTAMP(p), TIMESTAMP_LTZ(p), ARRAY<t>, MAP<k, v> and ROW<name t, ...>";
    let mut data_type = scalar_type(&parsed).ok_or_else(|| {
        Mistake::new(span, format!("the type {parsed} is not supported. There are {known}"))
    })?;
    for _ in depth..MAX_NESTING {
        if parser.parse_keyword(Keyword::ARRAY) {
            data_type = list(data_type);
        }
    }
    Ok(data_type)
}

/// DataFusion casts to neither a `ROW` nor a `MAP`, and would only say that it expected a bracket.
pub(super) fn refuse_nested_casts(tokens: &[TokenWithSpan]) -> Checked<()> {
    let mut in_cast = Vec::new();
    for [before, own, next] in tokens.array_windows() {
        match (keyword(&before.token), &own.token) {
            (name, Token::LParen) => {
                in_cast.push(matches!(name, Keyword::CAST | Keyword::TRY_CAST))
            }
            (_, Token::RParen) => drop(in_cast.pop()),
            (Keyword::AS, name)
                if in_cast.last() == Some(&true)
                    && matches!(keyword(name), Keyword::ROW | Keyword::STRUCT | Keyword::MAP)
                    && matches!(next.token, Token::Lt | Token::LParen) =>
            {
                return Err(Mistake::new(
                    own.span,
                    "a cast to a ROW or a MAP is not supported. Cast each value, as in named_struct('a', CAST(x AS INT)) \
                     or MAP['a', CAST(x AS INT)]. An INSERT converts to its column's type with no cast",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

fn timestamp(precision: Option<u64>, is_zoned: bool) -> Option<DataType> {
    let units =
        [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    let unit = units.get(usize::try_from(precision.unwrap_or(6).div_ceil(3)).ok()?)?;
    Some(DataType::Timestamp(*unit, is_zoned.then(|| "UTC".into())))
}

/// The Arrow type of a type that is not nested.
pub(crate) fn scalar_type(sql: &ast::DataType) -> Option<DataType> {
    use ast::DataType as Sql;
    Some(match sql {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) => DataType::Int32,
        Sql::BigInt(_) => DataType::Int64,
        Sql::Float(_) | Sql::Real => DataType::Float32,
        Sql::Double(_) | Sql::DoublePrecision => DataType::Float64,
        Sql::Decimal(digits) | Sql::Numeric(digits) | Sql::Dec(digits) => {
            let (precision, scale) = match *digits {
                ExactNumberInfo::None => (10, 0),
                ExactNumberInfo::Precision(precision) => (precision, 0),
                ExactNumberInfo::PrecisionAndScale(precision, scale) => {
                    (precision, u64::try_from(scale).ok()?)
                }
            };
            ((1..=38).contains(&precision) && scale <= precision)
                .then_some(DataType::Decimal128(precision as u8, scale as i8))?
        }
        Sql::String(_) | Sql::Text | Sql::Varchar(_) | Sql::Char(_) | Sql::CharacterVarying(_) => {
            DataType::Utf8
        }
        Sql::Bytes(_) | Sql::Binary(_) | Sql::Varbinary(_) => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Time64(TimeUnit::Nanosecond)
        }
        Sql::Timestamp(precision, zone) => {
            timestamp(*precision, matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone))?
        }
        Sql::Datetime(precision) => timestamp(*precision, false)?,
        Sql::Custom(name, digits) if name.to_string() == "timestamp_ltz" => {
            timestamp(digits.first().map(|digits| digits.parse()).transpose().ok()?, true)?
        }
        _ => return None,
    })
}

/// The type with the fields of its `ROW`s renamed. `rename` gets the fields of one at a time. Each may be
/// null, since a later file or message may lack it.
pub(crate) fn rename_fields(
    data_type: &DataType,
    rename: &dyn Fn(&Fields) -> Vec<String>,
) -> DataType {
    let inner =
        |field: &Field| field.clone().with_data_type(rename_fields(field.data_type(), rename));
    match data_type {
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .zip(rename(fields))
                .map(|(field, name)| inner(field).with_name(name).with_nullable(true))
                .collect::<Fields>(),
        ),
        DataType::List(item) => DataType::List(Arc::new(inner(item))),
        DataType::Map(entries, is_sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair = DataType::Struct(pair.iter().map(|field| inner(field)).collect());
            DataType::Map(Arc::new(Field::clone(entries).with_data_type(pair)), *is_sorted)
        }
        other => other.clone(),
    }
}
