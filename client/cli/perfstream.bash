# Bash completion for perfstream. Commands and options come from --help, and names from the local daemon.
# shellcheck shell=bash

# Offers the lines of standard input that begin with $cur. They are never expanded: others choose the names.
# $cur is the end of a word whose beginning is $before. Bash replaces only what follows the word's last colon or
# its open quote, so $kept is left out.
_perfstream_offer() {
	local word
	while IFS= read -r word; do
		[[ $word == "$cur"* ]] || continue
		word=${word#"${kept:${#before}}"}
		[[ -z $word || -n $quote ]] || printf -v word %q "$word"
		COMPREPLY+=("${before:${#kept}}$word")
	done
}

_perfstream_words() {
	_perfstream_offer < <(printf '%s\n' "$@")
}

# Completes only what follows the last of these characters.
_perfstream_after() {
	before+=${cur%"${cur##*["$1"]}"}
	cur=${cur##*["$1"]}
}

# Asks the local daemon. Completion is not worth an ssh connection.
_perfstream_ask() {
	[[ -n $remote ]] || "$program" "${socket[@]}" "$@" --json 2>/dev/null
}

_perfstream_list() {
	_perfstream_ask "$@" | sed -n 's/^{"name":"\([^"\\]*\)".*/\1/p'
}

# The names in the answer to a command.
_perfstream_names() {
	# A file's probes are listed only for a glob that names the file.
	[[ $1 == events && $cur =~ ^(usdt|uprobe|uretprobe):.+: ]] && set -- events "$cur*"
	_perfstream_offer < <(_perfstream_list "$@")
}

# The fields of $events, or without those of the session's events. Each event costs a request, so of a long list
# only the first are asked about.
_perfstream_fields() {
	local event
	{
		[[ ${#events[@]} -gt 0 || -z $session ]] ||
			_perfstream_ask status "$session" | grep -o '"events":\[[^]{]*' | grep -o '"[^"]*"' | tr -d '"' | grep -vx events
		for event in "${events[@]}"; do
			case $event in
			*[*?%]*) _perfstream_list events "$event" ;;
			*) echo "$event" ;;
			esac
		done
	} | awk '!seen[$0]++ && ++count <= 16' | while IFS= read -r event; do
		_perfstream_ask describe "$event" ${arguments:+--args "$arguments"} | grep -o '[[,]{"name":"[^"]*' | cut -d'"' -f4
	done
}

# The fields, and the given words, for the value that is being typed in a list or a condition.
_perfstream_values() {
	_perfstream_after ' ,(!=<>&|.'
	_perfstream_offer < <({
		_perfstream_fields
		[[ $before == *. ]] || printf '%s\n' "$@"
	} | grep . | sort -u)
}

# Takes the quotes off a word.
_perfstream_unquote() {
	word=${1#[\'\"]}
	word=${word%[\'\"]}
}

_perfstream() {
	local program=${COMP_WORDS[0]/#\~/$HOME} command="" remote="" socket=() words=() word cur kept previous i
	local before="" quote="" session="" arguments="" events=() more
	local task=(comm pid tid cpu unit cgroup container) call=(ret duration filename path address argv)
	# Spans and metrics have no fields to ask for. These are the labels that the recipes give them.
	local labels=(name previous previous_unit device operation syscall errno result state cause peer port)
	local valued='(-o|--(since|until|from|where|by|sum|hist|every|top|output|cursor-file))'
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
	if [[ $cur == [\'\"]* ]]; then
		quote=${cur:0:1} cur=${cur:1} kept=""
	else
		kept=${cur%"${cur##*:}"}
	fi
	for ((i = 1; i < ${#words[@]} - 1; i++)); do
		case ${words[i]} in
		--) _perfstream_offer < <([[ $previous != -- ]] || compgen -c -- "$cur") && return ;;
		--socket) socket=(--socket "${words[++i]}") ;;
		-H | --host) remote=${words[++i]}. ;;
		-e | --event)
			_perfstream_unquote "${words[i + 1]}"
			IFS=, read -ra more <<<"$word"
			# A filter belongs to the -e before it alone.
			[[ $previous != --filter ]] || events=()
			events+=("${more[@]}") arguments="" i=$((i + 1))
			;;
		--args) _perfstream_unquote "${words[++i]}" && arguments=$word ;;
		-*) ;;
		*)
			[[ ! $command =~ ^(follow|query)$ || -n $session || ${words[i - 1]} =~ ^$valued$ ]] ||
				session=${words[i]}
			command=${command:-${words[i]}}
			;;
		esac
	done

	case $previous in
	-e | --event)
		_perfstream_after ',!'
		_perfstream_names events
		_perfstream_words syscall:%{file,net,process,desc}
		;;
	--recipe) _perfstream_after , && _perfstream_names recipes ;;
	--args)
		_perfstream_after ,:
		[[ -n $before ]] || _perfstream_words auto
		[[ $before != *: ]] || _perfstream_words {s,u}{8,16,32,64} ptr bool str
		;;
	--call-graph | --event-call-graph) _perfstream_words auto dwarf fp none ;;
	--where | --by) _perfstream_values event "${task[@]}" "${call[@]}" "${labels[@]}" ;;
	--filter) _perfstream_values comm pid tid ;;
	--sum | --hist) _perfstream_values duration ret period ;;
	--since | --until) _perfstream_words now today yesterday ;;
	--records) _perfstream_after , && _perfstream_words all mmap comm fork exit switch namespaces cgroup ;;
	--from) _perfstream_words now start ;;
	--view) _perfstream_words symbols tasks units events metrics ;;
	-f | --format) _perfstream_words sqlite folded svg pprof chrome html ;;
	--weight) _perfstream_words samples period duration ;;
	--readers) _perfstream_offer < <(compgen -g) ;;
	-H | --host) _perfstream_offer < <(compgen -A hostname) ;;
	--unit) _perfstream_offer < <(systemctl list-units --plain --no-legend 2>/dev/null | cut -d' ' -f1) ;;
	-o | --output | --spec | --socket | --cursor-file | --base | --every | --top) ;;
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
