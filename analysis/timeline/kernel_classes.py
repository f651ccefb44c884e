"""Sorts kernels into classes by name."""

import re

COLLECTIVE = "collective"

# The first that matches decides.
_PATTERNS = {
    "triton": r"^triton_",
    COLLECTIVE: r"(?:[nrhxm]|ms|one)ccl|cncl|"
    r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|cross_device_reduce|deep_ep",
    "attention": r"attention|attn|flash_(fwd|bwd)|flash::|fmha|sdpa|(prefill|decode)With\w*KVCache",
    "convolution": r"conv(?!ert|ersion)|fprop|[dw]grad|winograd|[sh]cudnn|"
    r"igemm|fft2d|im2col|col2im|nchwTo|nhwcTo",
    "matmul": r"gemm|gemv|matmul|^bmm|cijk_|nvjet|splitk|xmma|cublas|dot_kernel",
    "elementwise": r"elementwise|pointwise|multi_tensor_apply|CatArray|fused_dropout|OpTensor|act_and_mul",
    "reduction": r"reduc|norm|softmax|\bbn_|scan|pool|moments|nll_loss|GammaBeta|_sum|argmax|topk",
}
CLASSES = (*_PATTERNS, "other")

_PARAMETERS = re.compile(r"(?<=[\w>])\((?!.*>\().*")


def class_of(name: str) -> str:
    # A kernel's own name outranks the words in its template arguments.
    for text in (re.split(r"<|(?<=\w)\(", name, maxsplit=1)[0], _PARAMETERS.sub("", name)):
        for kernel_class, pattern in _PATTERNS.items():
            if re.search(pattern, text, re.IGNORECASE):
                return kernel_class
    return CLASSES[-1]
