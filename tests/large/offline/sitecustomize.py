"""On PYTHONPATH, this keeps a Python from reaching other hosts, and logs what it tried."""

import ipaddress
import os
import socket
import sys

HOST_ARGUMENTS = {
    "socket.getaddrinfo": lambda arguments: arguments[0],
    "socket.gethostbyname": lambda arguments: arguments[0],
    "socket.connect": lambda arguments: arguments[1],
    "socket.sendto": lambda arguments: arguments[1],
}


def log(line):
    with open(os.environ["NETWORK_LOG"], "a") as file:
        print(line, file=file)


def is_this_machine(host):
    if host in (None, "", "localhost", socket.gethostname()):
        return True
    try:
        family = socket.AF_INET6 if ipaddress.ip_address(host).version == 6 else socket.AF_INET
        with socket.socket(family) as probe:
            probe.bind((host, 0))  # only an address of this machine can be bound
    except (ValueError, OSError):
        return False
    return True


def block_other_hosts(event, arguments):
    if event == "http.client.send" and b" http://" in bytes(arguments[1])[:12]:
        host = f"a proxy, for {bytes(arguments[1]).split()[1].decode()}"
    elif event in HOST_ARGUMENTS:
        host = HOST_ARGUMENTS[event](arguments)
        if isinstance(arguments[0], socket.socket):
            host = host[0] if isinstance(host, tuple) else None  # a path is a Unix socket
    else:
        return
    if not is_this_machine(host):
        log(f"blocked {host} in {sys.orig_argv[:3]}")
        raise ConnectionRefusedError(f"The tests may not reach {host}.")


log(f"started {sys.orig_argv[:3]}")
sys.addaudithook(block_other_hosts)
