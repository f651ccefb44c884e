"""The headline figures, each beside its peer in one run. It takes up to 45 minutes.

Usage: python benchmarks/speed.py [added] [step] [gpt2] [large] [help] [gpu]
"""

import large_trace
import overhead
import whole_process
from measure import run_parts

if __name__ == "__main__":
    run_parts(
        added=whole_process.added_per_event,
        step=overhead.step_time,
        gpt2=whole_process.gpt2_on_the_cpu,
        large=large_trace.beside_hta,
        help=whole_process.help_text,
        gpu=whole_process.on_a_gpu,
    )
