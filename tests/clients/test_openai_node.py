"""Runs the tests of the official Node client, on the servers that the others use."""

import os
import subprocess
from pathlib import Path

from openai_support import SCRIPTS


def test_the_node_client(real_server, serve):
    urls = {"REAL_URL": real_server.url, "SCRIPTED_URL": serve(**SCRIPTS).url}
    folder = Path(__file__).parent / "node"
    command = ["node", "--test", "openai.test.js"]
    subprocess.run(command, cwd=folder, env=os.environ | urls, timeout=600, check=True)
