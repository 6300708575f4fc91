//! The acl layer.
