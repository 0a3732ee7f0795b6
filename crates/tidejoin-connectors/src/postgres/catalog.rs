//! What the catalog says of a table, and whether a job's columns fit it.

use arrow::datatypes::{DataType, Field, TimeUnit};
use postgres::{Client, GenericClient};
use tidejoin_columnar::{scale_of, sql_name};
use tidejoin_formats::{DIFF, find_name, suggestion};
use tidejoin_operators::{Error, Result};

use super::Postgres;
use super::connection::{Connection, Trouble};

/// A name matches as it is, as SQL would quote it, or in lower case.
const TABLE: &str = "
    SELECT c.oid, format('%I.%I', n.nspname, c.relname), quote_ident(n.nspname), c.relkind IN ('v', 'm'),
        row_security_active(c.oid), EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND confrelid = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
        LATERAL (SELECT ARRAY[n.nspname || '.' || c.relname, format('%I.%I', n.nspname, c.relname)]
            || CASE WHEN pg_table_is_visible(c.oid) THEN ARRAY[c.relname::text, quote_ident(c.relname)] END AS names) own
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND ARRAY[$1::text, lower($1)] && names
    ORDER BY $1 = ANY(names) DESC LIMIT 1";

/// A domain counts as its base type, even in an array or in another domain.
const COLUMNS: &str = "
    SELECT a.attname::text, quote_ident(a.attname), format_type(a.atttypid, a.atttypmod),
        t.typname::text, t.typcategory::text, base.is_array, base.modifier,
        a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND own.typdefault IS NULL,
        a.attgenerated = '' AND has_column_privilege(a.attrelid, a.attnum, 'INSERT'), a.attidentity = 'a'
    FROM pg_attribute a JOIN pg_type own ON own.oid = a.atttypid
        CROSS JOIN LATERAL (
            WITH RECURSIVE step (type, modifier, is_array, depth) AS (
                SELECT a.atttypid, a.atttypmod, false, 0
                UNION ALL
                SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
                    is_array OR typtype <> 'd', depth + 1
                FROM step JOIN pg_type ON oid = type WHERE typtype = 'd' OR (typcategory = 'A' AND NOT is_array))
            SELECT * FROM step ORDER BY depth DESC LIMIT 1) base
        JOIN pg_type t ON t.oid = base.type
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

/// The columns of each index that `ON CONFLICT` would use, and whether it can.
const UNIQUE_KEYS: &str = "
    SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = i.indrelid AND attnum = ANY((i.indkey::int2[])[0:i.indnkeyatts - 1])), i.indimmediate
    FROM pg_index i WHERE i.indrelid = $1 AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL";

pub(super) struct Column {
    pub name: String,
    pub quoted: String,
    /// Its type, as psql shows it.
    shown: String,
    /// The catalog's name for its type, or for that of its items, and that type's category.
    pub type_name: String,
    category: String,
    pub is_array: bool,
    modifier: i32,
    is_required: bool,
    is_writable: bool,
    /// Whether it is `GENERATED ALWAYS AS IDENTITY`, which no update may set.
    is_identity: bool,
}

pub(super) struct Relation {
    oid: u32,
    /// Its name with its schema, and then the schema alone.
    pub quoted: String,
    pub schema: String,
    pub is_view: bool,
    /// Whether row-level security applies to the user.
    has_policies: bool,
    /// Whether it has a foreign key to itself.
    pub is_recursive: bool,
    pub columns: Vec<Column>,
}

impl Column {
    /// The precision and the scale of a `numeric` that has them.
    fn digits(&self) -> Option<(i32, i32)> {
        let packed =
            Some(self.modifier - 4).filter(|packed| *packed >= 0 && self.type_name == "numeric")?;
        Some((packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024))
    }

    /// How many digits it keeps after the point, if it is a number that has a limit.
    fn scale(&self) -> Option<i32> {
        match &*self.type_name {
            "int2" | "int4" | "int8" => Some(0),
            "money" => Some(2),
            _ => self.digits().map(|(_, scale)| scale),
        }
    }

    /// The type that holds its values exactly.
    fn data_type(&self) -> DataType {
        let own = match (&*self.type_name, self.digits()) {
            ("bool", _) => DataType::Boolean,
            ("int2", _) => DataType::Int16,
            ("int4", _) => DataType::Int32,
            ("int8", _) => DataType::Int64,
            ("float4", _) => DataType::Float32,
            ("float8", _) => DataType::Float64,
            (_, Some((precision @ ..=38, scale @ 0..))) if scale <= precision => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            ("bytea", _) if !self.is_array => DataType::Binary,
            ("date", _) => DataType::Date32,
            ("time", _) => DataType::Time64(TimeUnit::Microsecond),
            ("timestamp", _) => DataType::Timestamp(TimeUnit::Microsecond, None),
            ("timestamptz", _) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            _ => DataType::Utf8,
        };
        if self.is_array { DataType::new_list(own, true) } else { own }
    }

    /// Whether it has fewer digits than a value of this type can have, where the type fits it all the same.
    fn rounds(&self, given: &DataType) -> bool {
        let (is_single, is_double) = (self.type_name == "float4", self.type_name == "float8");
        let digits = match given {
            DataType::List(item) => return self.rounds(item.data_type()),
            DataType::Float64 => return is_single || self.scale().is_some(),
            DataType::Float32 => return self.scale().is_some(),
            DataType::Int32 | DataType::Decimal128(7..=15, _) => return is_single,
            DataType::Int64 | DataType::Decimal128(16.., _) => return is_single || is_double,
            DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
                match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 3,
                    TimeUnit::Microsecond => 6,
                    TimeUnit::Nanosecond => 9,
                }
            }
            _ => 0,
        };
        let kept = if self.modifier < 0 { 6 } else { self.modifier };
        self.category == "D" && kept < digits
    }

    /// Fails, with a remedy, if values of a type would not go into the column, or would change there.
    fn check_takes(&self, mut given: &DataType, is_utc: bool) -> Result<(), &'static str> {
        const CHANGE: &str = "Declare it with a type like that, or change the table";
        if self.is_array && !given.is_string() && !matches!(given, DataType::List(_)) {
            return Err(CHANGE);
        }
        while let (DataType::List(item), true) = (given, self.is_array) {
            given = item.data_type();
        }
        let is_whole = self.type_name.starts_with("int");
        let scale = i32::from(scale_of(given));
        let fits = match (given, &*self.category) {
            // The server parses text as it does a literal.
            (_, "S") => true,
            _ if given.is_string() => true,
            (_, "N") if given.is_numeric() && self.scale().is_some_and(|own| own < scale) => {
                return Err(
                    "Its values would be rounded. Give the table's column more digits after the point, or declare this one with fewer",
                );
            }
            (_, "N") => given.is_numeric() && !(is_whole && given.is_floating()),
            (DataType::Timestamp(_, None) | DataType::Date32, _)
                if self.type_name == "timestamptz" && !is_utc =>
            {
                return Err("Declare it as TIMESTAMP_LTZ");
            }
            (DataType::Timestamp(..), _) => self.type_name.starts_with("timestamp"),
            (DataType::Date32, _) => {
                self.type_name == "date" || self.type_name.starts_with("timestamp")
            }
            (DataType::Time32(_) | DataType::Time64(_), _) => self.type_name == "time",
            (DataType::Binary, _) => self.type_name == "bytea",
            _ if self.type_name.starts_with("json") => true,
            (DataType::Boolean, category) => category == "B",
            _ => !given.is_nested() && !given.is_numeric(),
        };
        fits.then_some(()).ok_or(CHANGE)
    }
}

impl Relation {
    pub fn find(client: &mut impl GenericClient, postgres: &Postgres) -> Result<Self, Trouble> {
        let Some(table) = client.query_opt(TABLE, &[&postgres.table])? else {
            let (table, database) = (&postgres.table, &postgres.database);
            return Err(Error::invalid(format!("the database {database} has no table '{table}'. Create it, or check 'table-name', which may be written as schema.table")).into());
        };
        let oid = table.get(0);
        let columns = client.query(COLUMNS, &[&oid])?.into_iter().map(|row| Column {
            name: row.get(0),
            quoted: row.get(1),
            shown: row.get(2),
            type_name: row.get(3),
            category: row.get(4),
            is_array: row.get(5),
            modifier: row.get(6),
            is_required: row.get(7),
            is_writable: row.get(8),
            is_identity: row.get(9),
        });
        Ok(Self {
            oid,
            quoted: table.get(1),
            schema: table.get(2),
            is_view: table.get(3),
            has_policies: table.get(4),
            is_recursive: table.get(5),
            columns: columns.collect(),
        })
    }

    pub fn column(&self, name: &str) -> Result<&Column> {
        let names = Vec::from_iter(self.columns.iter().map(|column| &column.name));
        find_name(&names, name).map(|index| &self.columns[index]).ok_or_else(|| {
            let remedy = match name == DIFF {
                true => "The result can change, so declare a PRIMARY KEY, or add that column as a bigint".into(),
                false => suggestion(name, &names),
            };
            Error::invalid(format!("the table {} has no column '{name}'. {remedy}", self.quoted))
        })
    }

    /// Fails unless rows of these fields can be added, or upserted by `postgres.key`.
    pub fn check_takes(
        &self,
        client: &mut Client,
        fields: &[&Field],
        postgres: &Postgres,
    ) -> Result<(), Trouble> {
        let (table, mut given) = (&self.quoted, Vec::new());
        let refuse = |problem: String| Err(Error::invalid(problem).into());
        if self.is_view {
            return refuse(format!("{table} is a view, which COPY cannot load. Write to a table"));
        } else if self.has_policies && postgres.key.is_empty() {
            return refuse(format!(
                "{table} has row-level security, with which COPY cannot load it. Declare a PRIMARY KEY, or write as a role with BYPASSRLS"
            ));
        } else if self.has_policies {
            tracing::warn!(
                "{table} has row-level security. A row that no policy lets this role delete will stay there, with no error"
            );
        }
        for field in fields {
            let column = self.column(field.name())?;
            let Column { quoted, shown, .. } = column;
            if let Err(remedy) = column.check_takes(field.data_type(), postgres.zone.is_utc()) {
                return refuse(format!(
                    "{} is a {}, and {table}.{quoted} is {shown}. {remedy}",
                    field.name(),
                    sql_name(field.data_type())
                ));
            } else if !column.is_writable {
                return refuse(format!(
                    "{table}.{quoted} is generated, or the user may not insert into it. Leave it out of the declared columns, or grant INSERT"
                ));
            } else if column.is_identity
                && !postgres.key.is_empty()
                && find_name(&postgres.key, field.name()).is_none()
            {
                return refuse(format!(
                    "{table}.{quoted} is GENERATED ALWAYS, so an upsert cannot set it. Leave it out of the declared columns"
                ));
            } else if column.rounds(field.data_type()) {
                tracing::warn!(
                    "{table}.{quoted} is {shown}, so the server will round the values of {} that have more digits",
                    field.name()
                );
            }
            if column.type_name == "timestamp"
                && matches!(field.data_type(), DataType::Timestamp(_, Some(_)))
                && find_name(&postgres.key, field.name()).is_some()
                && !postgres.zone.is_utc()
            {
                tracing::warn!(
                    "the key {table}.{quoted} has no zone, so two times become one key in an hour that the clocks repeat. Make it a timestamptz"
                );
            }
            given.push(&column.name);
        }
        if let Some(Column { quoted, .. }) =
            self.columns.iter().find(|column| column.is_required && !given.contains(&&column.name))
        {
            return refuse(format!(
                "{table}.{quoted} is NOT NULL and has no default. Declare that column, or give it a default"
            ));
        }
        if postgres.key.is_empty() {
            return Ok(());
        }
        let key = postgres.key.iter().map(|name| self.column(name)).collect::<Result<Vec<_>>>()?;
        let is_key = |names: Vec<String>| {
            names.len() == key.len() && key.iter().all(|column| names.contains(&column.name))
        };
        let mut indexes = client.query(UNIQUE_KEYS, &[&self.oid])?;
        indexes.retain(|index| is_key(index.get(0)));
        if indexes.iter().any(|index| !index.get::<_, bool>(1)) {
            return refuse(format!(
                "the key of the table {table} is DEFERRABLE, which PostgreSQL cannot upsert by. Drop that constraint, and add it again as NOT DEFERRABLE"
            ));
        } else if indexes.is_empty() {
            let key = Vec::from_iter(key.iter().map(|column| &*column.quoted)).join(", ");
            return refuse(format!(
                "the table {table} has no unique index on just the PRIMARY KEY. Make one, with CREATE UNIQUE INDEX ON {table} ({key})"
            ));
        }
        Ok(())
    }
}

impl Postgres {
    /// The table's columns, for a job that declares none.
    pub fn columns(&self) -> Result<Vec<Field>> {
        let relation = Connection::new(self).run(|client| Relation::find(client, self))?;
        let field = |column: &Column| {
            let mut field = Field::new(&column.name, column.data_type(), true);
            if column.type_name == "numeric" && field.data_type().is_string() {
                field.metadata_mut().insert(Self::HAS_NUMBERS, "");
            }
            field
        };
        Ok(relation.columns.iter().map(field).collect())
    }
}
