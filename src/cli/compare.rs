//! `fpaudit compare`.
