//! `MAP['a', 1]` and `JSON_OBJECT('a' VALUE 1)`, respelled as plain calls with keys and values in turn.

use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::keyword;

/// A bracket that is open.
struct Open {
    index: usize,
    has_comma: bool,
    /// In `JSON_OBJECT`, whether a key is being read.
    is_at_key: Option<bool>,
}

fn is_word(token: Option<&TokenWithSpan>, name: &str) -> bool {
    matches!(token.map(|own| &own.token), Some(Token::Word(word)) if word.value == name && word.quote_style.is_none())
}

pub(super) fn respell(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let (mut respelled, mut open) = (Vec::<TokenWithSpan>::new(), Vec::<Open>::new());
    let ends_key = |token: &Token| *token == Token::Colon || keyword(token) == Keyword::VALUE;
    for (index, own) in tokens.iter().enumerate() {
        let mut own = own.clone();
        let starts_argument =
            respelled.last().is_some_and(|last| matches!(last.token, Token::LParen | Token::Comma));
        match (&own.token, open.last_mut()) {
            (Token::LParen | Token::LBracket, _) => {
                let is_at_key = is_word(respelled.last(), "json_object").then_some(true);
                open.push(Open { index: respelled.len(), has_comma: false, is_at_key });
            }
            (Token::RParen | Token::RBracket, _) => {
                // With no comma, it is the subscript of a column named `map`.
                if let Some(Open { index: index @ 1.., has_comma: true, .. }) = open.pop()
                    && own.token == Token::RBracket
                    && is_word(respelled.get(index - 1), "map")
                {
                    respelled[index - 1].token = Token::make_word("make_map", None);
                    (respelled[index].token, own.token) = (Token::LParen, Token::RParen);
                }
            }
            (Token::Comma, Some(inner)) => {
                (inner.has_comma, inner.is_at_key) = (true, inner.is_at_key.map(|_| true))
            }
            (token, Some(Open { is_at_key: Some(is_at_key @ true), .. })) => {
                if !starts_argument && ends_key(token) {
                    (own.token, *is_at_key) = (Token::Comma, false);
                } else if keyword(token) == Keyword::KEY
                    && starts_argument
                    && tokens.get(index + 1).is_some_and(|next| !ends_key(&next.token))
                {
                    continue;
                }
            }
            _ => {}
        }
        respelled.push(own);
    }
    respelled
}
