// SPDX-License-Identifier: GPL-2.0

//! The few kernel services that the kernel crate lacks.

mod bindings;
