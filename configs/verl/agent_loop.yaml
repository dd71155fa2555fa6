# Give this file to verl as actor_rollout_ref.rollout.agent.agent_loop_config_path.
# The rows of `gate-runner export verl` ask for the loop by this name.
- name: gate_runner
  _target_: gate_runner.adapters.verl_agent.GateRunnerAgentLoop
  # The longest message of the model, with its thoughts.
  max_turn_tokens: 2048
  # For private markets or your own panel, add secret_var or data_path here.
