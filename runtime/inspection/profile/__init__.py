"""The profiler, which tells where a program's time, memory traffic and energy go, kernel by kernel.

profiler.py          runs the program and assembles the profile
timing.py            makes a device log the time of each step
compile_trace.py     records what each step comes from, with provenance.py
work.py              counts each launch's arithmetic (operations.py) and bytes (traffic.py)
roofline.py          measures the machine's limits; hardware.py estimates energy, and meters.py reads it
report.py, table.py  hold the result, and print it
"""

__all__: list[str] = []
