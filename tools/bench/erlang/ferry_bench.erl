%% Calls to a gen_server on another Erlang node, as the peer of Ferry's remote requests.
-module(ferry_bench).
-behaviour(gen_server).

-export([serve/0, measure/1]).
-export([init/1, handle_call/3, handle_cast/2]).

-define(SERVER, {?MODULE, 'server@127.0.0.1'}).

%% Prints a line once it can be called.
-spec serve() -> ok.
serve() ->
    {ok, _} = gen_server:start({local, ?MODULE}, ?MODULE, none, []),
    io:format("ready~n").

%% Prints the seconds that Count calls take with Window of them in flight.
-spec measure([string()]) -> no_return().
measure([WindowText, CountText]) ->
    Window = list_to_integer(WindowText),
    Count = list_to_integer(CountText),
    calls(Window, Count div 10 + 1),
    {Microseconds, ok} = timer:tc(fun() -> calls(Window, Count) end),
    io:format("~f~n", [Microseconds / 1.0e6]),
    halt().

-spec calls(pos_integer(), non_neg_integer()) -> ok.
calls(1, 0) ->
    ok;
calls(1, Count) ->
    Count = gen_server:call(?SERVER, Count, infinity),
    calls(1, Count - 1);
calls(Window, Count) ->
    First = [gen_server:send_request(?SERVER, N) || N <- lists:seq(1, min(Window, Count))],
    refill(queue:from_list(First), Count - length(First)).

%% Each answer makes room for the next request.
-spec refill(queue:queue(gen_server:request_id()), non_neg_integer()) -> ok.
refill(InFlight, Unsent) ->
    case queue:out(InFlight) of
        {empty, _} ->
            ok;
        {{value, Oldest}, Others} ->
            {reply, _} = gen_server:receive_response(Oldest, infinity),
            case Unsent of
                0 -> refill(Others, 0);
                _ -> refill(queue:in(gen_server:send_request(?SERVER, Unsent), Others), Unsent - 1)
            end
    end.

-spec init(none) -> {ok, none}.
init(none) -> {ok, none}.

-spec handle_call(integer(), gen_server:from(), none) -> {reply, integer(), none}.
handle_call(Number, _From, none) -> {reply, Number, none}.

-spec handle_cast(term(), none) -> {noreply, none}.
handle_cast(_Message, none) -> {noreply, none}.
