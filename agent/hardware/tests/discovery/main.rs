//! Discovery on trees that the tests build, and on captures of real machines.
#![cfg(test)]

mod devices;
mod odd_input;
mod processors;
mod shared_data;
mod tree;
