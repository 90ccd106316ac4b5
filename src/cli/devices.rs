//! `fpaudit devices`.
