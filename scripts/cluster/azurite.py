#!/usr/bin/env python3
"""Runs Azurite on the test cluster's hub, with the container `traces`, until this process is killed.

    azurite.py FOLDER

Once it is ready, it prints the variables that lead to it, as JSON.
"""

import base64
import email.utils
import hmac
import http.client
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

HUB = "10.77.0.1"
PORT = 10000
ACCOUNT = "gputrace"
TOOLS = Path(__file__).resolve().parents[2] / ".dev/azurite"


def create_container(key: bytes) -> None:
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    # Azure signs the verb, eleven standard headers that are empty here, its own headers, and the resource.
    signed = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    signed += [f"/{ACCOUNT}/{ACCOUNT}/traces", "restype:container"]
    signature = base64.b64encode(hmac.digest(key, "\n".join(signed).encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
    connection = http.client.HTTPConnection(HUB, PORT)
    connection.request("PUT", f"/{ACCOUNT}/traces?restype=container", headers=headers)
    answer = connection.getresponse()
    if answer.status != http.HTTPStatus.CREATED:
        sys.exit(f"Azurite refused the container: {answer.read().decode()}")


def main() -> None:
    key = secrets.token_bytes(32)
    key_text = base64.b64encode(key).decode()
    command = ["setpriv", "--pdeathsig=KILL", f"{TOOLS}/bin/node", f"{TOOLS}/node_modules/.bin/azurite-blob"]
    flags = [
        "--silent",
        "--disableTelemetry",
        f"--blobHost={HUB}",
        f"--blobPort={PORT}",
        f"--location={sys.argv[1]}",
    ]
    variables = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{key_text}"}
    with subprocess.Popen(command + flags, env=variables, stdout=subprocess.PIPE, text=True) as azurite:
        if not any("successfully" in line for line in azurite.stdout or []):
            sys.exit("Azurite ended")
        create_container(key)
        settings = {
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": key_text,
            "AZURE_STORAGE_ENDPOINT": f"http://{HUB}:{PORT}/{ACCOUNT}",
            "AZURE_ALLOW_HTTP": "true",
        }
        print(json.dumps(settings), flush=True)
        azurite.wait()


if __name__ == "__main__":
    main()
