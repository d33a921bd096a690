# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""A guest's settings for Open MPI, MVAPICH and UCX, with which a job uses the device or fails."""

import os

from . import build
from .options import Options

# Open MPI would otherwise fall back to TCP without a word.
OVER_UCX = {"pml": "ucx", "osc": "ucx", "btl": "self,tcp", "mtl": "^ofi"}
# Windows stay with UCX: the provider crashes in the fetching atomics that `osc rdma` asks for.
OVER_CXI_PROVIDER = {"pml": "cm", "mtl": "ofi", "osc": "ucx", "btl": "self,ofi",
                     "opal_common_ofi_provider_include": "cxi"}
ALWAYS = {"opal_common_ucx_tls": "any", "opal_common_ucx_devices": "any",
          "btl_tcp_if_include": "eth0"}
# The cxi provider polls plain memory, so the model cannot park a CPU that waits in it. A rank that
# sleeps when idle leaves its core to the one that it is waiting for.
SLEEP_WHEN_IDLE = {"mpi_yield_when_idle": "1", "threads_pthreads_yield_strategy": "nanosleep"}


def variables(options: Options) -> dict[str, str]:
    """Returns the variables of a guest.

    UCX must use its weak fence, since its strong one needs mlx5. The weak fence orders one QP,
    which is enough with one NIC. With several, UCX's older protocols keep one-sided operations to
    one QP for a peer, and so choose the weak fence.
    """
    fence = {"UCX_FENCE_MODE": "weak"} if options.nics == 1 else {"UCX_PROTO_ENABLE": "n"}
    mvapich = {"MPIR_CVAR_CH4_NETMOD": "ofi", "HYDRA_HOST_FILE": "/etc/hydra-hosts",
               "HYDRA_LAUNCHER": "rsh", "HYDRA_LAUNCHER_EXEC": f"{build.output('guest')}/bin/rsh"}
    return fence | (mvapich if options.slingshot else {}) | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "UCX_TLS": "rc_verbs,ud_verbs,self"}


def parameters(options: Options) -> dict[str, str]:
    """Returns Open MPI's MCA parameters."""
    if not options.slingshot:
        return OVER_UCX | ALWAYS
    crowded = options.nodes * options.cpus > len(os.sched_getaffinity(0))
    return OVER_CXI_PROVIDER | ALWAYS | (SLEEP_WHEN_IDLE if crowded else {})


def etc_files(options: Options) -> dict[str, str]:
    """Returns the launchers' files in a guest's /etc, by their paths there."""
    return {
        "hydra-hosts": "".join(f"node{n}:{options.cpus}\n" for n in range(options.nodes)),
        "openmpi/openmpi-mca-params.conf":
            "".join(f"{name} = {value}\n" for name, value in parameters(options).items()),
        "openmpi/prte-default-hostfile":
            "".join(f"node{n} slots={options.cpus}\n" for n in range(options.nodes)),
        "openmpi/prte-mca-params.conf":
            f"plm_ssh_agent = {build.output('guest')}/bin/rsh\nprte_if_include = eth0\n",
    }
