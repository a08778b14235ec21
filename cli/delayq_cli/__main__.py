from delayq_cli.main import main

main(prog_name="delayq")
