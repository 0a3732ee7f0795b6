//! Our own scalar functions, in the form in which DataFusion calls them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{Result, ScalarValue, exec_datafusion_err, internal_err};
use datafusion_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use tidejoin_columnar::Zone;
use tidejoin_operators::Error;

/// What a kernel computes.
pub type Computed = tidejoin_operators::Result<ArrayRef>;

/// The arguments of a call.
pub struct Call<'a> {
    values: &'a [ColumnarValue],
    rows: usize,
    /// The type of the result.
    pub result: &'a DataType,
}

impl Call<'_> {
    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn array(&self, index: usize) -> Computed {
        self.values[index].to_array(self.rows).map_err(Error::failed)
    }

    /// Calls `compute` with rows in which the arguments at `texts` are the same, and with those.
    pub fn by_texts(
        &self,
        texts: std::ops::Range<usize>,
        compute: &dyn Fn(&Call<'_>, &[String]) -> Computed,
    ) -> Computed {
        let constant = |value: &ColumnarValue| match value {
            ColumnarValue::Scalar(value) => Some((!value.is_null()).then(|| value.to_string())),
            ColumnarValue::Array(_) => None,
        };
        if let Some(given) =
            self.values[texts.clone()].iter().map(constant).collect::<Option<Vec<_>>>()
        {
            let given: Option<Vec<_>> = given.into_iter().collect();
            return given
                .map_or(Ok(new_null_array(self.result, self.rows)), |given| compute(self, &given));
        }
        let mut results = vec![new_empty_array(self.result)];
        for row in 0..self.rows {
            let of_row = |value: &ColumnarValue| match value {
                ColumnarValue::Array(array) => {
                    ScalarValue::try_from_array(array, row).map(Into::into)
                }
                constant => Ok(constant.clone()),
            };
            let values = self
                .values
                .iter()
                .map(of_row)
                .collect::<Result<Vec<_>>>()
                .map_err(Error::failed)?;
            results
                .push(Call { values: &values, rows: 1, ..*self }.by_texts(texts.clone(), compute)?);
        }
        concat(&Vec::from_iter(results.iter().map(Arc::as_ref))).map_err(Error::failed)
    }
}

type Returns = dyn Fn(&[DataType], &[Option<&ScalarValue>]) -> Result<DataType> + Send + Sync;

#[derive(Clone)]
pub struct Kernel {
    name: &'static str,
    /// What tells it from another of its name.
    variant: String,
    /// For a cast between instants and wall times, the zone of those.
    pub zone: Option<Zone>,
    signature: Signature,
    returns: Arc<Returns>,
    body: Arc<dyn Fn(&Call<'_>) -> Computed + Send + Sync>,
}

impl Kernel {
    /// `returns` gets the types of the arguments, and those that are constants. No argument is cast.
    pub fn new(
        name: &'static str,
        returns: impl Fn(&[DataType], &[Option<&ScalarValue>]) -> Result<DataType>
        + Send
        + Sync
        + 'static,
        body: impl Fn(&Call<'_>) -> Computed + Send + Sync + 'static,
    ) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        let (returns, body) = (Arc::new(returns), Arc::new(body));
        Self { name, variant: String::new(), zone: None, signature, returns, body }
    }

    /// A function that is made for one call, whose result has the type `result`.
    pub fn giving(
        name: &'static str,
        result: DataType,
        body: impl Fn(&Call<'_>) -> Computed + Send + Sync + 'static,
    ) -> Self {
        let variant = result.to_string();
        Self { variant, ..Self::new(name, move |_, _| Ok(result.clone()), body) }
    }

    /// The same, told apart from those that differ in `detail`.
    pub fn varying(self, detail: impl std::fmt::Debug) -> Self {
        Self { variant: format!("{} {detail:?}", self.variant), ..self }
    }

    /// The same, for a function with no arguments whose result differs from call to call.
    pub fn volatile(self) -> Self {
        Self { signature: Signature::nullary(Volatility::Volatile), ..self }
    }

    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.variant)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (self.name, &self.variant) == (other.name, &other.variant)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, &self.variant).hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} depends on its constants", self.name)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let types =
            Vec::from_iter(arguments.arg_fields.iter().map(|field| field.data_type().clone()));
        Ok(Field::new(self.name, (self.returns)(&types, arguments.scalar_arguments)?, true).into())
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant =
            arguments.args.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { arguments.number_rows };
        let call = Call { values: &arguments.args, rows, result: arguments.return_type() };
        let result = (self.body)(&call).map_err(|error| exec_datafusion_err!("{error}"))?;
        match is_constant {
            true => ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar),
            false => Ok(ColumnarValue::Array(result)),
        }
    }
}
