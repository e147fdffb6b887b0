#compdef meshctl
# Completion for meshctl in zsh. In ~/.zshrc, after compinit: eval "$(meshctl completion zsh)"

_meshctl() {
    local -a lines described
    lines=("${(@f)$(meshctl __complete "${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)}")
    compset -P 1 '--*='
    if [[ $lines[1] == paths ]]; then
        _files
    else
        described=("${(@)${(@)lines[2,-1]/%$'\t'/}/$'\t'/:}")
        _describe meshctl described
    fi
}

if [[ $funcstack[1] == _meshctl ]]; then
    _meshctl  # This file was loaded from $fpath, for a line that is waiting.
else
    compdef _meshctl meshctl
fi
