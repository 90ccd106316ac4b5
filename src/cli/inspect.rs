//! `fpaudit inspect`.
