from openapi_mcp.cli.main import main

main()
