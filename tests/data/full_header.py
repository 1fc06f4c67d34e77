# /// script
# [tool.ddp-repros]
# id = "DDP900"
# kind = "error"
# category = "pitfall"
# library = "torch"
# signature = [
#   { message = "a", frame = "b", signal = "SIGSEGV", device = "cuda", when = ["torch<2"] },
#   { hang = ["c", "d"], wrong = "got == 1" },
# ]
# [tool.ddp-repros.needs]
# ranks = 3
# nodes = [{}, { ranks = 2, launcher-args = ["--e"], args = ["--f"], env = { G = "h" } }]
# launcher = "torchrun"
# launcher-args = ["--i"]
# args = ["--j"]
# env = { K = "l" }
# health-check = false
# repeats = 2
# packages = ["trl"]
# [tool.ddp-repros.fixes]
# plain = "Plain."
# full = { summary = "Full.", launcher-args = ["--m"], env = { N = "o" }, reinstall = ["p"], gpus = 2 }
# ///
"""A header with every key that a digest takes in."""

print("done: got=1 right=1")
