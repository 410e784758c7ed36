# shellcheck shell=bash
# Bash completion for shardwright. The words come from the program's own help; all else is completed as a path.

_shardwright() {
  local program=$1 word=$2 previous=$3 words=
  if ((COMP_CWORD == 1)) && [[ $word != -* ]]; then
    words=$("$program" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]*\) .*/\1/p')
  elif [[ $word == -* ]]; then
    words=$("$program" "${COMP_WORDS[@]:1:COMP_CWORD > 1}" --help 2>/dev/null |
      sed -n 's/^  \(-.,\)\?\(--[a-z0-9-]*\).*/\2/p')
  else
    case $previous in
      --to) words=$("$program" convert --help | sed -n '/^  --to /{s/^  --to FORMAT//;s/(.*//;s/,//gp}') ;;
      --device) words="auto cpu cuda" ;;
      --dtype) words="float32 bfloat16 float16 float8_e4m3fn float8_e5m2" ;;
      --*names) words="hf megatron torchtitan" ;;
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _shardwright shardwright
