//! The scripting layer.
