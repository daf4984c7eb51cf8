"""The variables with which a benchmark starts the ranks of a job on this machine, with no launcher."""

import os


def rank_environment(rank: int, ranks: int, port: int) -> dict[str, str]:
    """Each rank counts as a node of its own."""
    return os.environ | {
        "RANK": str(rank),
        "NODE_RANK": str(rank),
        "GROUP_RANK": str(rank),
        "LOCAL_RANK": "0",
        "WORLD_SIZE": str(ranks),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
