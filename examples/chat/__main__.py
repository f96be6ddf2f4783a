import os
import secrets
import signal
import subprocess
import sys

import uvicorn

os.chdir(sys.path[0])
os.environ["RTQ_API_KEY"] = secrets.token_hex()
signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it also stops the worker.
command = [sys.executable, "-m", "rtq", "dev", "agent:app", *sys.argv[1:]]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dev:
    try:
        os.environ["RTQ_URL"] = dev.stdout.readline().strip() or sys.exit(1)
        port = int(os.getenv("PORT", "8000"))
        uvicorn.run("web:site", host="127.0.0.1", port=port, access_log=False)
    finally:
        dev.terminate()
