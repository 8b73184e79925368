from dyemark_gateway.cli import main

main()
