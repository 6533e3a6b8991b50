"""`starter.py LIMIT COMMAND...` runs a command for at most LIMIT seconds, then prints its status, times and memory."""

import json
import resource
import subprocess
import sys
import threading
import time

start = time.perf_counter()
process = subprocess.Popen(sys.argv[2:], stdin=subprocess.DEVNULL)
(timer := threading.Timer(float(sys.argv[1]), process.kill)).start()
status, seconds = process.wait(), time.perf_counter() - start
timer.cancel()
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print("\n" + json.dumps([status, seconds, used.ru_utime + used.ru_stime, used.ru_maxrss // 1024]))
