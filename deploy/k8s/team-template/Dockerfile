FROM skillway:0.1.0
COPY greeter.py .
