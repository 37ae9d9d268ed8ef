from harness.frontends.cli import main

main()
