# Bash completion for perfstream. Commands and options come from --help, and names from the local daemon.
# shellcheck shell=bash

# Offers the lines of standard input that begin with $cur. They are never expanded: others choose the names.
# Bash completes only what follows the last colon, so $kept is left out.
_perfstream_offer() {
	local word
	while IFS= read -r word; do
		[[ $word == "$cur"* ]] || continue
		word=${word#"$kept"}
		[[ -z $word ]] || printf -v word %q "$word"
		COMPREPLY+=("$word")
	done
}

_perfstream_words() {
	_perfstream_offer < <(printf '%s\n' "$@")
}

# The names in the answer to a command. It is not worth an ssh connection.
_perfstream_names() {
	# A file's probes are listed only for a glob that names the file.
	[[ $1 == events && $cur =~ ^(usdt|uprobe|uretprobe):.+: ]] && set -- events "$cur*"
	[[ -n $remote ]] ||
		_perfstream_offer < <("$program" "${socket[@]}" "$@" --json 2>/dev/null |
			sed -n 's/^{"name":"\([^"\\]*\)".*/\1/p')
}

_perfstream() {
	local program=${COMP_WORDS[0]/#\~/$HOME} command="" remote="" socket=() words=() word cur kept previous i
	COMPREPLY=()

	# Puts together what bash split at colons.
	for word in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
		if [[ $word == : || ${words[*]: -1} == *: ]]; then
			words[-1]+=$word
		else
			words+=("$word")
		fi
	done
	cur=${words[-1]} previous=${words[-2]}
	kept=${cur%"${cur##*:}"}
	for ((i = 1; i < ${#words[@]} - 1; i++)); do
		case ${words[i]} in
		--) _perfstream_offer < <([[ $previous != -- ]] || compgen -c -- "$cur") && return ;;
		--socket) socket=(--socket "${words[++i]}") ;;
		-H | --host) remote=${words[++i]}. ;;
		-*) ;;
		*) command=${command:-${words[i]}} ;;
		esac
	done

	case $previous in
	-e | --event) _perfstream_names events ;;
	--recipe) _perfstream_names recipes ;;
	--args) _perfstream_words auto ;;
	--call-graph | --event-call-graph) _perfstream_words auto dwarf fp none ;;
	--by) _perfstream_words event comm pid tid cpu unit cgroup container ret filename ;;
	--sum | --hist) _perfstream_words duration ret period ;;
	--from) _perfstream_words now start ;;
	--view) _perfstream_words symbols tasks units events metrics ;;
	--format) _perfstream_words sqlite folded svg pprof chrome ;;
	--weight) _perfstream_words samples period duration ;;
	--readers) _perfstream_offer < <(compgen -g) ;;
	-H | --host) _perfstream_offer < <(compgen -A hostname) ;;
	--unit) _perfstream_offer < <(systemctl list-units --plain --no-legend 2>/dev/null | cut -d' ' -f1) ;;
	-o | --output | --spec | --socket | --cursor-file | --base) ;;
	*)
		if [[ $cur == -* ]]; then
			_perfstream_offer < <("$program" ${command:+"$command"} --help 2>/dev/null |
				sed -n 's/^  *\(-[a-zA-Z], \)\{0,1\}\(--[a-z-]*\).*/\2/p')
			return
		fi
		case $command in
		"" | help) _perfstream_offer < <("$program" --help | sed -n 's/^  \([a-z]\{1,\}\)   *.*/\1/p') ;;
		stop | forget | pause | resume | follow | status | top | snapshot | forward) _perfstream_names sessions ;;
		query) [[ " ${words[*]} " == *" --file "* ]] || _perfstream_names sessions ;;
		events | describe) _perfstream_names events ;;
		esac
		;;
	esac
}

complete -o default -F _perfstream perfstream
