services:
  jobs:
    environment:
      EXECUTIONS_TIMEOUT: 600
