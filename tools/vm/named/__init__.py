# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Clusters that stay up: `cxivm up`, `on`, `status` and `down`.

`up` leaves a supervisor on the host, which holds a lock on the cluster's record and runs a sandbox.
All else runs in that sandbox, so nothing outlives the supervisor. In it, `serve` gives each node a
socket, which carries the frames of the node's agent to `on`.
"""
