//! The rdb layer.
