"""The command line, the HTTP API and the web pages: parse input, call workers.services, present the result."""
