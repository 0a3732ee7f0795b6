//! Makes the tokens that the parser reads: with variables filled in, names in lower case, and ASOF
//! joins in a spelling that it knows.

use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer, Whitespace};
use tidejoin_plan::{Checked, Mistake};

use super::{JobDialect, Spellings};

/// Its arguments are the comparison that orders the matches, or `true` if that is still to be found
/// in the condition, and then the primary key, if any.
pub(crate) const ASOF_MARKER: &str = "__asof";
pub(crate) const ONE_TO_ONE_MARKER: &str = "__one_to_one";

const MAX_BYTES: usize = 1 << 20;
const MAX_STATEMENT_TOKENS: usize = 100_000;
/// The limit on the joins and unions of a statement.
const MAX_COMBINATIONS: usize = 256;

pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// The tokens of each statement.
pub(super) fn tokenize(
    text: &str,
    variables: Variables<'_>,
) -> Checked<(Vec<Vec<TokenWithSpan>>, Spellings)> {
    if text.len() > MAX_BYTES {
        return Err(Mistake::new(
            Span::empty(),
            "the job is longer than the limit of 1 MiB. Put its data in a table",
        ));
    }
    let tokens = Tokenizer::new(&JobDialect, text).tokenize_with_location();
    let mut tokens = tokens
        .map_err(|error| Mistake::new(Span::new(error.location, error.location), error.message))?;
    tokens.iter().try_for_each(refuse_hint)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let (mut tokens, mut spellings) = (fill_variables(&tokens, variables)?, Spellings::default());
    for TokenWithSpan { token, span } in &mut tokens {
        if let Token::Word(word) = token {
            let lower = word.value.to_lowercase();
            spellings.0.insert(span.start, std::mem::replace(&mut word.value, lower));
        }
    }
    let statements =
        tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty());
    Ok((
        statements
            .map(|tokens| {
                super::types::refuse_nested_casts(tokens)?;
                respell(&super::constructors::respell(tokens))
            })
            .collect::<Checked<_>>()?,
        spellings,
    ))
}

/// As a comment, a hint such as Flink's `OPTIONS` would be ignored, and the job would mean another thing.
fn refuse_hint(token: &TokenWithSpan) -> Checked<()> {
    match &token.token {
        Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with('+') => {
            Err(Mistake::new(
                token.span,
                "hints are not supported. Put options in the table's WITH, and bound the state by a condition on time",
            ))
        }
        _ => Ok(()),
    }
}

/// A value goes into one token, so it can never change the shape of a statement.
fn fill_variables(
    mut rest: &[TokenWithSpan],
    variables: Variables<'_>,
) -> Checked<Vec<TokenWithSpan>> {
    let mut filled = Vec::new();
    while let [first, after @ ..] = rest {
        let (span, mut token) = (first.span, first.token.clone());
        rest = after;
        let value = |name: &str| {
            let missing = || {
                format!(
                    "${{{name}}} has no value. Pass --var {name}=VALUE, or set it in the environment"
                )
            };
            variables(name).ok_or_else(|| Mistake::new(span, missing()))
        };
        match (&mut token, after) {
            (Token::SingleQuotedString(text), _) => *text = fill_text(text, value)?,
            (Token::Word(word), _) if word.quote_style.is_some() => {
                word.value = fill_text(&word.value, value)?
            }
            (Token::Placeholder(dollar), [open, name, close, after @ ..])
                if dollar == "$" && open.token == Token::LBrace && close.token == Token::RBrace =>
            {
                let name = name.token.to_string();
                let tokens = Tokenizer::new(&JobDialect, value(&name)?.trim())
                    .tokenize()
                    .unwrap_or_default();
                let ([Token::Number(..) | Token::Word(_)] | [Token::Minus, Token::Number(..)]) =
                    &tokens[..]
                else {
                    let problem = format!(
                        "outside quotes, ${{{name}}} must be a number or a name. Write '${{{name}}}' for text"
                    );
                    return Err(Mistake::new(span.union(&close.span), problem));
                };
                filled.extend(
                    tokens
                        .into_iter()
                        .map(|token| TokenWithSpan::new(token, span.union(&close.span))),
                );
                rest = after;
                continue;
            }
            _ => {}
        }
        filled.push(TokenWithSpan::new(token, span));
    }
    Ok(filled)
}

fn fill_text(mut rest: &str, value: impl Fn(&str) -> Checked<String>) -> Checked<String> {
    let mut filled = String::new();
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        filled.push_str(before);
        filled.push_str(&value(name)?);
        rest = after;
    }
    Ok(filled + rest)
}

/// Whether the tokens end in the likes of `TUMBLE(` or `DATA =>`, where a window's table follows.
fn awaits_table(tokens: &[TokenWithSpan]) -> bool {
    let is_name = |name: &Token| {
        ["tumble", "hop", "session", "cumulate"].contains(&name.to_string().as_str())
    };
    matches!(tokens, [.., name, last] if last.token == Token::RArrow || (last.token == Token::LParen && is_name(&name.token)))
}

/// The text of the likes of Spark's `3 minutes 30 seconds`, and how many tokens that is.
fn several_units(tokens: &[TokenWithSpan]) -> Option<(String, usize)> {
    const UNITS: [&str; 10] = [
        "year",
        "month",
        "week",
        "day",
        "hour",
        "minute",
        "second",
        "millisecond",
        "microsecond",
        "nanosecond",
    ];
    let (mut parts, mut length) = (Vec::new(), 0);
    loop {
        let is_negative = tokens.get(length).is_some_and(|sign| sign.token == Token::Minus);
        match &tokens[length + usize::from(is_negative)..] {
            [count, unit, ..]
                if let Token::Number(count, _) | Token::SingleQuotedString(count) =
                    &count.token
                    && UNITS.contains(&unit.token.to_string().trim_end_matches('s')) =>
            {
                parts.push(format!("{}{count} {}", if is_negative { "-" } else { "" }, unit.token));
                length += 2 + usize::from(is_negative);
            }
            _ => return (parts.len() > 1).then(|| (parts.join(" "), length)),
        }
    }
}

/// Whether these tokens end in the first clause of a query, and that is its `FROM`.
fn lacks_select(tokens: &[TokenWithSpan]) -> bool {
    use Keyword::{DELETE, EXCEPT, FROM, GROUP, INTERSECT, SELECT, UNION, UPDATE, WHERE};
    let (mut depth, mut has_from, mut starts_query) = (0, false, false);
    for (index, TokenWithSpan { token, .. }) in tokens.iter().enumerate().rev() {
        let is_name = |before: &TokenWithSpan| {
            before.token == Token::Period || keyword(&before.token) == Keyword::AS
        };
        depth += i32::from(*token == Token::RParen) - i32::from(*token == Token::LParen);
        match (depth, keyword(token)) {
            (..0, _) => break,
            (0, UNION | INTERSECT | EXCEPT)
                if starts_query && !tokens[..index].last().is_some_and(is_name) =>
            {
                break;
            }
            (0, SELECT | WHERE | GROUP | DELETE | UPDATE) => return false,
            (0, FROM) => has_from = true,
            _ => {}
        }
        // The `EXCEPT` of `SELECT * EXCEPT (x) FROM` is not followed by the `FROM`.
        starts_query = matches!(keyword(token), FROM | Keyword::ALL | Keyword::DISTINCT);
    }
    has_from
}

const NO_PAIRING_CONDITION: &str = "a ONE TO ONE join needs its condition written out after ON";

/// An ASOF join becomes a `GLOBAL` one, which the parser records as a flag on a plain join, and
/// `MATCH_CONDITION (c) ON k` becomes `ON marker(c) AND k`. `>>` becomes the two brackets that it is
/// at the end of a nested type, and a `LOCAL TIME ZONE` a plain one. A window's
/// `TABLE t PARTITION BY k` becomes `t, k`, and an interval of several units one text. The
/// condition `c` of a `ONE TO ONE` join becomes `marker(true) OR c`, since nothing binds less than `OR`.
/// `FROM t WHERE` gets a `SELECT *`.
fn respell(tokens: &[TokenWithSpan]) -> Checked<Vec<TokenWithSpan>> {
    use Keyword::{
        ASOF, FULL, GLOBAL, INNER, JOIN, LEFT, MATCH_CONDITION, ON, OUTER, RIGHT, UNION,
    };
    let keywords: Vec<_> = tokens.iter().map(|token| keyword(&token.token)).collect();
    let combinations = keywords
        .iter()
        .filter(|word| matches!(word, JOIN | UNION | Keyword::EXCEPT | Keyword::INTERSECT));
    if tokens.len() > MAX_STATEMENT_TOKENS || combinations.count() > MAX_COMBINATIONS {
        let problem = format!(
            "this statement is past the limit of {MAX_STATEMENT_TOKENS} tokens or {MAX_COMBINATIONS} joins and unions. Split it"
        );
        return Err(Mistake::new(tokens[0].span, problem));
    }
    let (mut respelled, mut depth, mut condition_depth) = (Vec::<TokenWithSpan>::new(), 0, None);
    let (mut window_depths, mut skipped) = (Vec::new(), 0..0);
    // The `ONE TO ONE` joins that await their `ON`: the depth of each, and whether its `JOIN` has come.
    let mut pairings = Vec::<(i32, bool, Span)>::new();
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        let word = |text| TokenWithSpan::new(Token::make_keyword(text), *span);
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        window_depths.pop_if(|at| *at > depth);
        if *token == Token::LParen && awaits_table(&tokens[..=index]) {
            window_depths.push(depth);
        }
        let follows_condition =
            *token != Token::RParen && condition_depth.take_if(|at| *at == depth).is_some();
        if let Some((_, has_join, span)) = pairings.last_mut().filter(|own| own.0 == depth)
            && (keywords[index] == Keyword::USING
                || (keywords[index] == JOIN && std::mem::replace(has_join, true)))
        {
            return Err(Mistake::new(*span, NO_PAIRING_CONDITION));
        }
        match &keywords[index..] {
            _ if skipped.contains(&index) => {}
            [Keyword::ONE, Keyword::TO, Keyword::ONE, JOIN | LEFT | INNER | RIGHT | FULL, ..] => {
                skipped = index..index + 3;
                pairings.push((depth, false, span.union(&tokens[index + 2].span)));
            }
            [ON, ..] if pairings.pop_if(|own| own.0 == depth).is_some() => {
                let bracket = |token| TokenWithSpan::new(token, *span);
                respelled.extend([word("ON"), word(ONE_TO_ONE_MARKER), bracket(Token::LParen)]);
                respelled.extend([word("TRUE"), bracket(Token::RParen), word("OR")]);
            }
            [ASOF, JOIN | LEFT | INNER | RIGHT | FULL, ..] => {
                let kind = keywords[..index]
                    .iter()
                    .rev()
                    .take_while(|word| matches!(word, LEFT | RIGHT | FULL | INNER | OUTER));
                respelled.insert(respelled.len() - kind.count(), word("GLOBAL"));
            }
            [GLOBAL, JOIN | LEFT | INNER | RIGHT | FULL, ..] => {
                return Err(Mistake::new(*span, "GLOBAL joins are not supported"));
            }
            [Keyword::MATCH_RECOGNIZE, ..] => {
                return Err(Mistake::new(*span, "MATCH_RECOGNIZE is not supported"));
            }
            [Keyword::TABLE, ..] if awaits_table(&tokens[..index]) => {}
            [Keyword::PARTITION, Keyword::BY, ..] if window_depths.last() == Some(&depth) => {}
            [Keyword::BY, ..] if window_depths.pop_if(|at| *at == depth).is_some() => {
                respelled.push(TokenWithSpan::new(Token::Comma, *span))
            }
            [Keyword::INTERVAL, ..]
                if let Some((text, length)) = several_units(&tokens[index + 1..]) =>
            {
                skipped = index + 1..index + 1 + length;
                let whole = tokens[index + 1].span.union(&tokens[index + length].span);
                respelled.extend([
                    word("INTERVAL"),
                    TokenWithSpan::new(Token::SingleQuotedString(text), whole),
                ]);
            }
            [MATCH_CONDITION, ..] => {
                respelled.extend([word("ON"), word(ASOF_MARKER)]);
                condition_depth = Some(depth);
            }
            [Keyword::WHERE | Keyword::QUALIFY, ..] | [Keyword::GROUP, Keyword::BY, ..]
                if lacks_select(&tokens[..index]) =>
            {
                let own = [Token::Mul, token.clone()].map(|token| TokenWithSpan::new(token, *span));
                respelled.extend([word("SELECT")].into_iter().chain(own));
            }
            [Keyword::LOCAL, Keyword::TIME, Keyword::ZONE, ..] => {}
            [ON, ..] if follows_condition => respelled.push(word("AND")),
            _ if *token == Token::ShiftRight => {
                respelled.extend([(); 2].map(|()| TokenWithSpan::new(Token::Gt, *span)))
            }
            _ => respelled.push(TokenWithSpan::new(token.clone(), *span)),
        }
    }
    pairings
        .first()
        .map_or(Ok(respelled), |(.., span)| Err(Mistake::new(*span, NO_PAIRING_CONDITION)))
}
