//! `Debug` for the types that have nothing to show, so that `unwrap_err` and users' derives work.

use std::fmt;

use crate::{Clock, Context, Flow, Port, SideInput, Stream};

macro_rules! opaque {
    ($($name:ident $(<$item:ident>)?),*) => {$(
        impl $(<$item>)? fmt::Debug for $name $(<$item>)? {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

opaque!(Clock<T>, Context<T>, Flow, Port<T>, SideInput<V>, Stream<T>);

#[cfg(feature = "sql")]
use crate::Job;
#[cfg(feature = "sql")]
opaque!(Job);
