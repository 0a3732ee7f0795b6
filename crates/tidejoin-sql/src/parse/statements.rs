//! The statements of a job. The DDL is Flink's, which sqlparser does not know, so it is read here.

use arrow::datatypes::{DataType, Field};
use datafusion_sql::sqlparser::ast::SetExpr;
use datafusion_sql::sqlparser::ast::{Expr, Ident, Query};
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::{IsOptional, Parser};
use datafusion_sql::sqlparser::tokenizer::TokenWithSpan;
use datafusion_sql::sqlparser::tokenizer::{Span, Token};
use tidejoin_graph::Fingerprint;
use tidejoin_plan::{Checked, Mistake};

use super::like::{self, Like};
use super::meaning::Meaning;
use super::tokens::{Variables, keyword, tokenize};
use super::types::parse_type;
use super::{JobDialect, Spellings};

pub(crate) enum Statement {
    CreateTable(Box<CreateTable>),
    CreateView { name: Ident, columns: Vec<Ident>, query: Box<Query> },
    CreateOperator(CreateOperator),
    Set(Setting),
    Insert { table: Ident, columns: Vec<Ident>, query: Box<Query> },
    Select(Box<Query>),
}

impl Statement {
    /// The names of the tables and views that it makes.
    pub fn declared(&self) -> Vec<String> {
        match self {
            Self::CreateTable(table) => vec![table.name.value.clone()],
            Self::CreateView { name, .. } => vec![name.value.clone()],
            Self::CreateOperator(operator) => {
                operator.outputs.iter().map(|table| table.name.value.clone()).collect()
            }
            Self::Set(_) | Self::Insert { .. } | Self::Select(_) => Vec::new(),
        }
    }
}

/// `'key' = 'value'`
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    /// In lower case.
    pub key: String,
    pub spelling: String,
    pub value: String,
    pub key_span: Span,
    pub value_span: Span,
}

#[derive(Clone)]
pub(crate) struct CreateTable {
    pub name: Ident,
    pub columns: Vec<(Ident, ColumnKind)>,
    pub watermark: Option<(Ident, Expr)>,
    pub primary_key: Vec<Ident>,
    pub partitioned_by: Vec<Ident>,
    pub options: Vec<Setting>,
    /// What follows `AS`.
    pub query: Option<Box<Query>>,
}

impl CreateTable {
    pub fn named(name: Ident) -> Self {
        Self {
            name,
            columns: Vec::new(),
            watermark: None,
            primary_key: Vec::new(),
            partitioned_by: Vec::new(),
            options: Vec::new(),
            query: None,
        }
    }
}

pub(crate) struct CreateOperator {
    pub name: Ident,
    /// `'file.py:Class'`
    pub code: (Span, String),
    pub inputs: Vec<(Ident, Routing)>,
    pub outputs: Vec<CreateTable>,
    pub options: Vec<Setting>,
}

/// Which worker's instance of an operator gets a row.
pub(crate) enum Routing {
    Any,
    ByKey(Vec<Ident>),
    Broadcast,
}

#[derive(Clone)]
pub(crate) enum ColumnKind {
    Stored {
        data_type: DataType,
        not_null: bool,
        metadata: Option<MetadataKey>,
    },
    Computed(Box<Expr>),
    /// A stored column that was not declared, as the files or the table's query have it.
    Inferred(Field),
}

/// `METADATA FROM 'key'`
#[derive(Clone)]
pub(crate) struct MetadataKey {
    pub key: String,
    pub is_virtual: bool,
}

/// A job's statements, each with the span of its first word.
pub(crate) struct Parsed {
    pub statements: Vec<(Span, Statement)>,
    pub spellings: Spellings,
    pub fingerprint: Fingerprint,
}

pub(crate) fn parse(text: &str, variables: Variables<'_>) -> Checked<Parsed> {
    let (tokens, spellings) = tokenize(text, variables)?;
    let (mut statements, mut meaning) = (Vec::new(), Meaning::default());
    Mistake::all(tokens.into_iter().map(|tokens| {
        let (start, end) = (tokens[0].span, tokens[tokens.len() - 1].span);
        let parser = Parser::new(&JobDialect)
            .with_recursion_limit(128)
            .with_tokens_with_locations(tokens.clone());
        let mut reader =
            Reader { parser, spellings: &spellings, earlier: &statements, incidental: Vec::new() };
        if let Some(statement) = reader.statement().map_err(|mistake| mistake.or_at(end))? {
            meaning.add(&statement, &tokens, &reader.incidental);
            statements.push((start, statement));
        }
        Ok(())
    }))?;
    Ok(Parsed { statements, spellings, fingerprint: meaning.finish() })
}

/// A query that selects `text` from `table`. The text cannot reach beyond the list of columns.
pub(crate) fn select_list(text: &str, table: &str) -> Checked<(Query, Spellings)> {
    let (statements, spellings) = tokenize(text, &|_| None)?;
    let tokens = statements.join(&TokenWithSpan::wrap(Token::SemiColon));
    let mut parser =
        Parser::new(&JobDialect).with_recursion_limit(128).with_tokens_with_locations(tokens);
    let projection = parser.parse_projection()?;
    parser.expect_token(&Token::EOF)?;
    let mut query =
        Parser::new(&JobDialect).try_with_sql(&format!("SELECT 1 FROM {table}"))?.parse_query()?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection = projection;
    }
    Ok((*query, spellings))
}

struct Reader<'a> {
    parser: Parser<'static>,
    spellings: &'a Spellings,
    earlier: &'a [(Span, Statement)],
    /// The indices of the tokens that are no part of the statement's meaning.
    incidental: Vec<std::ops::Range<usize>>,
}

impl Reader<'_> {
    /// Takes these words, if they are next. They need not be keywords of sqlparser.
    fn words(&mut self, words: &[&str]) -> bool {
        let is_next = |(ahead, expected): (usize, &&str)| matches!(&self.parser.peek_nth_token_ref(ahead).token, Token::Word(word) if word.quote_style.is_none() && word.value == *expected);
        let found = words.iter().enumerate().all(is_next);
        (0..if found { words.len() } else { 0 }).for_each(|_| self.parser.advance_token());
        found
    }

    /// Reads something whose tokens are no part of the statement's meaning.
    fn incidentally<T>(&mut self, read: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let start = self.parser.index();
        let value = read(self)?;
        self.incidental.push(start..self.parser.index());
        Ok(value)
    }

    fn expected<T>(&self, what: &str) -> Checked<T> {
        Ok(self.parser.expected(what, self.parser.peek_token())?)
    }

    fn statement(&mut self) -> Checked<Option<Statement>> {
        // All inserts run as one dataflow, so Flink's way of asking for that changes nothing.
        let _ = self.words(&["execute", "statement", "set", "begin"])
            || self.words(&["begin", "statement", "set"])
            || self.words(&["end"]);
        let next = self.parser.peek_token().token;
        let statement = if next == Token::EOF {
            return Ok(None);
        } else if self.words(&["create"]) {
            self.create()?
        } else if self.words(&["set"]) {
            Statement::Set(self.setting()?)
        } else if self.words(&["insert", "into"]) {
            let table = self.parser.parse_identifier()?;
            let has_columns = !matches!(
                keyword(&self.parser.peek_nth_token(1).token),
                Keyword::SELECT | Keyword::WITH
            );
            let columns = if has_columns { self.column_list()? } else { Vec::new() };
            Statement::Insert { table, columns, query: self.parser.parse_query()? }
        } else if next == Token::LParen
            || matches!(
                keyword(&next),
                Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::FROM
            )
        {
            Statement::Select(self.parser.parse_query()?)
        } else {
            return self.expected(
                "CREATE TABLE, CREATE VIEW, CREATE OPERATOR, SET, INSERT INTO or SELECT",
            );
        };
        if self.parser.peek_token().token == Token::EOF {
            Ok(Some(statement))
        } else {
            self.expected("; at the end of the statement")
        }
    }

    fn column_list(&mut self) -> Checked<Vec<Ident>> {
        Ok(self.parser.parse_parenthesized_column_list(IsOptional::Optional, false)?)
    }

    fn comment(&mut self) -> Checked<()> {
        self.incidentally(|reader| {
            if reader.words(&["comment"]) {
                reader.parser.parse_literal_string()?;
            }
            Ok(())
        })
    }

    fn create(&mut self) -> Checked<Statement> {
        self.words(&["temporary"]);
        if self.words(&["operator"]) {
            return self.operator();
        }
        let is_table = self.words(&["table"]);
        if !is_table && !self.words(&["view"]) {
            return self.expected("TABLE, VIEW or OPERATOR");
        }
        self.words(&["if", "not", "exists"]);
        let name = self.parser.parse_identifier()?;
        if is_table {
            return self.table(name);
        }
        let columns = self.column_list()?;
        self.comment()?;
        self.parser.expect_keyword_is(Keyword::AS)?;
        Ok(Statement::CreateView { name, columns, query: self.parser.parse_query()? })
    }

    fn operator(&mut self) -> Checked<Statement> {
        let name = self.parser.parse_identifier()?;
        if !self.words(&["python"]) {
            return self.expected("PYTHON 'file.py:Class'");
        }
        let (code, mut inputs, mut outputs) = (self.quoted()?, Vec::new(), Vec::new());
        if !self.words(&["input"]) {
            return self.expected("INPUT (...)");
        }
        self.list(|reader| {
            let table = reader.parser.parse_identifier()?;
            let routing = if reader.words(&["partition", "by"]) {
                let columns = reader.column_list()?;
                Routing::ByKey(if columns.is_empty() {
                    vec![reader.parser.parse_identifier()?]
                } else {
                    columns
                })
            } else if reader.words(&["broadcast"]) {
                Routing::Broadcast
            } else {
                Routing::Any
            };
            inputs.push((table, routing));
            Ok(())
        })?;
        if self.words(&["output"]) {
            self.list(|reader| {
                let name = reader.parser.parse_identifier()?;
                reader.columns(name).map(|table| outputs.push(table))
            })?;
        }
        let options = if self.words(&["with"]) { self.options()? } else { Vec::new() };
        Ok(Statement::CreateOperator(CreateOperator { name, code, inputs, outputs, options }))
    }

    fn columns(&mut self, name: Ident) -> Checked<CreateTable> {
        let mut table = CreateTable::named(name);
        self.list(|reader| reader.element(&mut table)).map(|()| table)
    }

    fn table(&mut self, name: Ident) -> Checked<Statement> {
        let has_list = self.parser.peek_token().token == Token::LParen;
        let mut table = if has_list { self.columns(name)? } else { CreateTable::named(name) };
        self.comment()?;
        if self.words(&["partitioned", "by"]) {
            table.partitioned_by = self.column_list()?;
        }
        let has_options = self.words(&["with"]);
        if has_options {
            table.options = self.options()?;
        }
        if self.words(&["like"]) {
            self.like(&mut table)?;
        } else if !has_options {
            return self.expected("WITH ('connector' = ...)");
        }
        if self.words(&["as"]) {
            table.query = Some(self.parser.parse_query()?);
        }
        Ok(Statement::CreateTable(Box::new(table)))
    }

    /// `LIKE table [(EXCLUDING OPTIONS ...)]`
    fn like(&mut self, table: &mut CreateTable) -> Checked<()> {
        let (name, mut like) = (self.parser.parse_identifier()?, Like::default());
        let has_list = self.parser.consume_token(&Token::LParen);
        while has_list && !self.parser.consume_token(&Token::RParen) {
            let Some((_, rule)) = like::RULES.into_iter().find(|(word, _)| self.words(&[word]))
            else {
                return self.expected("INCLUDING, EXCLUDING or OVERWRITING");
            };
            let Some(part) = like::PARTS.into_iter().find(|word| self.words(&[word])) else {
                return self.expected(&like::PARTS.join(", ").to_uppercase());
            };
            like.set(part, rule);
            let _ = self.parser.consume_token(&Token::Comma);
        }
        let source = self.earlier.iter().find_map(|(_, statement)| match statement {
            Statement::CreateTable(source)
                if source.name.value == name.value && source.query.is_none() =>
            {
                Some(source)
            }
            _ => None,
        });
        let unknown = || {
            Mistake::new(name.span, format!("no table {name} is declared above with its columns"))
        };
        like.merge(source.ok_or_else(unknown)?, table)
    }

    fn options(&mut self) -> Checked<Vec<Setting>> {
        let mut options = Vec::new();
        self.incidentally(|reader| {
            reader.list(|reader| reader.setting().map(|option| options.push(option)))
        })?;
        Ok(options)
    }

    /// Items between parentheses, with a comma after each but perhaps the last.
    fn list(&mut self, mut item: impl FnMut(&mut Self) -> Checked<()>) -> Checked<()> {
        self.parser.expect_token(&Token::LParen)?;
        loop {
            item(self)?;
            let has_comma = self.parser.consume_token(&Token::Comma);
            if self.parser.consume_token(&Token::RParen) {
                return Ok(());
            } else if !has_comma {
                return self.expected(", or )");
            }
        }
    }

    fn element(&mut self, table: &mut CreateTable) -> Checked<()> {
        if self.words(&["watermark", "for"]) {
            let column = self.parser.parse_identifier()?;
            if table.watermark.is_some() {
                return Err(Mistake::new(column.span, "a table can have only one WATERMARK"));
            }
            self.parser.expect_keyword_is(Keyword::AS)?;
            table.watermark =
                Some((column, self.incidentally(|reader| Ok(reader.parser.parse_expr()?))?));
            return Ok(());
        }
        if self.words(&["constraint"]) {
            self.parser.parse_identifier()?;
        }
        if self.words(&["primary", "key"]) {
            table.primary_key = self.column_list()?;
            self.words(&["not", "enforced"]);
            return Ok(());
        }
        let name = self.parser.parse_identifier()?;
        let kind = if self.words(&["as"]) {
            ColumnKind::Computed(Box::new(self.parser.parse_expr()?))
        } else {
            let data_type = parse_type(&mut self.parser, self.spellings, 0)?;
            let not_null = !self.words(&["null"]) && self.words(&["not", "null"]);
            let mut metadata = None;
            if self.words(&["metadata"]) {
                let key = if self.words(&["from"]) {
                    self.parser.parse_literal_string()?
                } else {
                    name.value.clone()
                };
                metadata = Some(MetadataKey { key, is_virtual: self.words(&["virtual"]) });
            }
            if self.words(&["primary", "key"]) {
                table.primary_key = vec![name.clone()];
                self.words(&["not", "enforced"]);
            }
            ColumnKind::Stored { data_type, not_null, metadata }
        };
        table.columns.push((name, kind));
        self.comment()
    }

    fn setting(&mut self) -> Checked<Setting> {
        let (key_span, key) = self.quoted()?;
        self.parser.expect_token(&Token::Eq)?;
        let (value_span, value) = self.quoted()?;
        Ok(Setting { key: key.to_lowercase(), spelling: key, value, key_span, value_span })
    }

    fn quoted(&mut self) -> Checked<(Span, String)> {
        let next = self.parser.peek_token();
        let Token::SingleQuotedString(text) = next.token else {
            // What stands there is not named, since it may be a password.
            return Err(Mistake::new(
                next.span,
                "expected a text in single quotes, as in 'format' = 'csv'",
            ));
        };
        self.parser.advance_token();
        Ok((next.span, text))
    }
}
