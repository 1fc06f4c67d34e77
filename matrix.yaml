# `date` hides every later upload, so a stack resolves the same next year. See docs/matrix.md.
python: "3.11"

stacks:
  torch-1.13: {date: 2022-12-31, torch: "1.13.1", transformers: "4.25.1", accelerate: "0.15.0"}
  torch-2.0:  {date: 2023-07-16, torch: "2.0.1",  transformers: "4.30.2", accelerate: "0.21.0", peft: "0.3.0",  trl: "0.4.7",
               datasets: "2.13.1", lightning: "2.0.5", torchmetrics: "1.0.1"}
  torch-2.1:  {date: 2023-12-16, torch: "2.1.2",  transformers: "4.36.0", accelerate: "0.25.0", peft: "0.7.0",  trl: "0.7.4",
               datasets: "2.14.4", lightning: "2.1.2", torchmetrics: "1.2.1"}
  torch-2.2:  {date: 2024-04-15, torch: "2.2.2",  transformers: "4.39.3", accelerate: "0.29.2", peft: "0.10.0", trl: "0.8.3",
               datasets: "2.18.0", lightning: "2.2.2", torchmetrics: "1.3.2"}
  torch-2.3:  {date: 2024-11-03, torch: "2.3.1",  transformers: "4.45.2", accelerate: "1.1.0",  peft: "0.13.2", trl: "0.11.4",
               datasets: "3.1.0", lightning: "2.4.0", torchmetrics: "1.4.3", torchdata: "0.9.0"}
  torch-2.4:  {date: 2024-11-20, torch: "2.4.1",  transformers: "4.46.3", accelerate: "1.1.1",  peft: "0.13.2", trl: "0.12.1",
               datasets: "3.1.0", lightning: "2.4.0", torchmetrics: "1.6.0", torchdata: "0.9.0"}
  torch-2.5:  {date: 2025-01-25, torch: "2.5.1",  transformers: "4.48.1", accelerate: "1.3.0",  peft: "0.14.0", trl: "0.13.0",
               datasets: "3.2.0", lightning: "2.5.0.post0", torchmetrics: "1.6.1", torchdata: "0.10.1"}
  torch-2.6:  {date: 2025-03-30, torch: "2.6.0",  transformers: "4.50.3", accelerate: "1.5.2",  peft: "0.15.1", trl: "0.16.0",
               datasets: "3.5.0", lightning: "2.5.1", torchmetrics: "1.7.0", torchdata: "0.11.0"}
  torch-2.7:  {date: 2025-07-24, torch: "2.7.1",  transformers: "4.53.3", accelerate: "1.9.0",  peft: "0.16.0", trl: "0.19.1",
               datasets: "4.0.0", lightning: "2.5.2", torchmetrics: "1.8.0", torchdata: "0.11.0"}
  torch-2.8:  {date: 2025-09-21, torch: "2.8.0",  transformers: "4.56.2", accelerate: "1.10.1", peft: "0.17.1", trl: "0.23.0",
               datasets: "4.1.1", lightning: "2.5.5", torchmetrics: "1.8.2", torchdata: "0.11.0"}
  torch-2.9:  {date: 2026-01-18, torch: "2.9.1",  transformers: "4.57.6", accelerate: "1.12.0", peft: "0.18.1", trl: "0.27.0",
               datasets: "4.5.0", lightning: "2.6.0", torchmetrics: "1.8.2", torchdata: "0.11.0"}
  torch-2.10: {date: 2026-03-15, torch: "2.10.0", transformers: "5.3.0",  accelerate: "1.13.0", peft: "0.18.1", trl: "0.29.0",
               datasets: "4.7.0", lightning: "2.6.1", torchmetrics: "1.9.0", torchdata: "0.11.0"}
  torch-2.11: {date: 2026-04-30, torch: "2.11.0", transformers: "5.7.0",  accelerate: "1.13.0", peft: "0.19.1", trl: "1.3.0",
               datasets: "4.8.5", lightning: "2.6.1", torchmetrics: "1.9.0", torchdata: "0.11.0"}
  torch-2.12: {date: 2026-06-27, torch: "2.12.1", transformers: "5.12.1", accelerate: "1.14.0", peft: "0.19.1", trl: "1.7.0",
               datasets: "5.0.0", lightning: "2.6.5", torchmetrics: "1.9.0", torchdata: "0.11.0"}
  torch-2.13: {date: 2026-08-15, torch: "2.13.0", transformers: "5.15.0", accelerate: "1.14.0", peft: "0.20.0", trl: "1.10.0",
               datasets: "5.0.1", lightning: "2.6.5", torchmetrics: "1.9.0", torchdata: "0.11.0"}
  torch-2.14: {date: 2026-10-10, torch: "2.14.1", transformers: "5.19.0", accelerate: "1.15.0", peft: "0.21.2", trl: "1.15.0",
               datasets: "5.1.0", lightning: "2.6.6", torchmetrics: "1.9.0", torchdata: "0.11.0"}
  torch-2.15: {date: 2026-11-25, torch: "2.15.0", transformers: "5.24.1", accelerate: "1.16.0", peft: "0.22.0", trl: "1.17.1",
               datasets: "5.2.0", lightning: "2.6.6", torchmetrics: "1.9.0", torchdata: "0.11.0"}
  torch-2.16: {date: 2026-12-31, torch: "2.16.0", transformers: "5.27.1", accelerate: "1.16.0", peft: "0.22.0", trl: "1.21.0",
               datasets: "5.2.0", lightning: "2.6.6", torchmetrics: "1.9.0", torchdata: "0.11.0"}

# Each list is an axis. The stacks are named after their axes, as in torch-2.1.2-nccl-2.14.3.
axes:
  - torch: ["2.3.1", "2.6.0"]
    transformers: ["4.44.2", "4.46.2"]
    accelerate: "1.0.1"
    peft: "0.13.2"
    date: 2025-02-01
    exclude: [{torch: "2.6.0", transformers: "4.46.2"}]
  - {torch: ["2.1.2"], nccl: ["2.17.1+cu12"], date: 2024-07-01}
  # Broken on purpose: the first makes no communicator, and the second cannot import torch.
  - {torch: ["2.1.2"], nccl: ["2.14.3+cu11"], date: 2024-07-01, repros: [DDP005, DDP006]}
  - {torch: ["2.3.1"], nccl: ["2.17.1+cu12"], date: 2024-07-01, repros: [DDP005, DDP006]}
  # The newest torch for CUDA 12 drivers and the newest of all, each under two other NCCLs that it can load.
  - {torch: ["2.10.0"], nccl: ["2.28.9+cu12", "2.32.7+cu12"], date: 2026-03-15}
  - {torch: ["2.16.0"], nccl: ["2.32.6+cu13", "2.32.7+cu13"], date: 2026-12-31}

# `all` is always defined.
groups:
  minimal: [torch-2.3, torch-2.1.2-nccl-2.14.3]
  founding: [torch-1.13, torch-2.0, torch-2.1.2-nccl-2.14.3, torch-2.3, torch-2.3.1-transformers-4.44.2,
             torch-2.11, torch-2.14, torch-2.15, torch-2.16]
  recent: [torch-2.14, torch-2.15, torch-2.16]
  nccl: [torch-2.16.0-nccl-2.32.6, torch-2.16.0-nccl-2.32.7]
