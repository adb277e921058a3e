from n8n_vitals_cli.main import main

main(prog_name="n8n-vitals")
