from rtq._cli import main

main(prog_name="rtq")
