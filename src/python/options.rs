//! Keyword arguments, as the TOML values that scenarios would hold.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::keys;

/// A dict of plain values. Those that are `None` are left out.
#[derive(Clone)]
pub struct Options(pub toml::Table);

impl FromPyObject<'_, '_> for Options {
    type Error = PyErr;

    fn extract(dict: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let mut table = toml::Table::new();
        for (key, given) in dict.cast::<PyDict>()?.iter().filter(|(_, given)| !given.is_none()) {
            let key: String = key.extract()?;
            let value = value(&key, &given, true)?;
            table.insert(key, value);
        }
        Ok(Self(table))
    }
}

fn value(key: &str, given: &Bound<PyAny>, may_be_list: bool) -> PyResult<toml::Value> {
    Ok(if given.is_instance_of::<PyBool>() {
        given.extract::<bool>()?.into()
    } else if given.is_instance_of::<PyInt>() {
        given.extract::<i64>().map_err(|_| crate::error!("{key}: {given} is too large"))?.into()
    } else if given.is_instance_of::<PyFloat>() {
        given.extract::<f64>()?.into()
    } else if given.is_instance_of::<PyString>() {
        given.extract::<String>()?.into()
    } else if may_be_list && (given.is_instance_of::<PyList>() || given.is_instance_of::<PyTuple>())
    {
        let items = given.try_iter()?.map(|item| value(key, &item?, false));
        items.collect::<PyResult<Vec<_>>>()?.into()
    } else {
        let found = given.get_type().name()?;
        let message = format!("{key} takes a number, a string or a list of them, not {found}");
        return Err(PyTypeError::new_err(message));
    })
}

impl Options {
    /// Takes one option out.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.0.remove(key).map(keys::parse).transpose().map_err(|error| error.about(key))
    }

    /// Reads all that are left.
    pub fn parse<T: DeserializeOwned>(self) -> Result<T> {
        keys::parse(self.0).map_err(name_the_key)
    }
}

/// Puts the key at fault in the message, since there is no line of a scenario to point at.
pub fn name_the_key(error: Error) -> Error {
    match error.key.first().filter(|key| !error.message.contains(&format!("`{key}`"))) {
        Some(key) => error.clone().about(key),
        None => error,
    }
}
