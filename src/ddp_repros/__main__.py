from ddp_repros.cli import main

main()
