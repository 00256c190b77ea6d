"""The vocabulary in which programs and agents say how something ended. It holds no one agent's sentences."""

import re

# Names of fields, in lower case and without separators.
EXIT_STATUS = re.compile(
    r"\w*(?:exit|return)(?:code|status)|exit(?:value)?|rc|retcode|(?:退出|返回)(?:代?码|状态码?)"
)
SUCCESS = re.compile(r"(?:is|was)?(?:ok|success(?:ful)?|succeeded)|(?:是否)?成功")
ERROR = re.compile(
    r"(?:is|has|tool)?(?:err(?:ors?)?(?:message|msg|text)?|exception|traceback|failed|failure|timedout)"
    r"|错误(?:信息)?|异常|失败"
)
STATE = re.compile(r"status|state|outcome|result|type|(?:执行)?(?:状态|结果)")
STREAM = re.compile(r"std(?:out|err)")
PAYLOAD = re.compile(
    r"\w*(?:output|result|response|content|observation)s?|text|message|msg|value|detail|reason|std(?:out|err)"
    r"|输出|结果|消息"
)

# Values of fields.
BAD = re.compile(
    r"(?:\w+[_-])?(?:error|errored|fail|failed|failure|exception|timeout|timed.?out)|失败|错误|异常|超时"
)
GOOD = re.compile(r"ok|success|successful|succeeded|passed|成功")
NOTHING = re.compile(r"\W*(?:none|null|nil|false|no|0|n/a|empty|ok|success|无|否)?\W*")
YES = re.compile(r"true|yes|是")
NO = re.compile(r"false|no|否")

# Any line that states an outcome has one of these, in lower case, or a letter outside ASCII. Few others do.
ANY_SIGN = re.compile(
    "exit|code|status|value|returned|rc|err|fail|exception|traceback|timed?.?out|ok|succe|passed|raised|killed|terminated"
)

# Sentences.
STATED_STATUS = re.compile(
    r"(?:(?<![a-z])(?:(?:exit|return|ret)[ _-]?(?:code|status|value)|rc"
    r"|(?:command|process|program|script) returned|(?:failed|error) \((?:code|status)"
    r"|exit(?=\s*[:=>]|\s\d+[\])])"
    r"|exited(?: with)?(?: an?)?(?: non-?zero| error)?(?: code| status)?"
    r"|(?:failed|finished|ended|terminated|completed|returned)"
    r"(?: with)?(?: an?)?(?: non-?zero| error)? (?:code|status))"
    r"|(?:退出|返回)(?:状态|代?码|值)码?)"
    r"""(?: was| is| of)?[\s:=>(\["'*`为是]{0,6}(-?\d{1,10})(?![\w/%]|[.:-]\d)""",
    re.IGNORECASE,
)
_SUBJECT = (
    r"(?:the )?(?:\w+ )?(?:command|tool|script|process|execution|call"
    r"|operation|request|action|function|task|code)"
)
_CHINESE_SUBJECT = r"(?:命令|工具|脚本|代码|执行|调用|运行|操作|请求)"
STATED_FAILURE = re.compile(
    rf"\W{{0,4}}(?:{_SUBJECT}(?: \S+){{0,3}}? "
    r"(?:failed|errored|timed out|raised|(?:did|was) not succe\w+|unsuccessful|error\s?:|(?:killed|terminated) by)"
    rf"|{_CHINESE_SUBJECT}[^,，。:未没无]{{0,24}}(?:失败|出错|错误|异常|超时)(?!\w))",
    re.IGNORECASE,
)
STATED_SUCCESS = re.compile(
    rf"\W{{0,4}}(?:{_SUBJECT}(?: \S+){{0,3}}? (?:succeeded|successful(?:ly)?)"
    rf"|{_CHINESE_SUBJECT}[^,，。:未没不]{{0,24}}成功)",
    re.IGNORECASE,
)
_SYSTEM_ERROR = (
    r"(?:no such |not found|permission denied|not permitted|(?:is|not) a directory|does not exist|cannot |can't "
    r"|could not |unable to |failed to |invalid |unrecognized |syntax error|没有那个|未找到|不存在|权限不够|无法)"
)
# Such as `error: …` and `KeyError: …`.
ERROR_LINE = re.compile(
    r"[^\w+#/]{0,4}(?:[\w.]*(?:Error|Exception)(?: \[\w+\])?:|Traceback \(most|Exception in |E[A-Z]{4,}: |\[Errno "
    r"|(?i:(?:\w+ )?(?:error|fatal|panic)(?:\[\w+\])?(?::(?! ?\W?(?:none|null|0)\b)|\])|failed:"
    r"|error (?:(?:\w+ing|in)\b.*:|(?:execut|runn|call|invok)ing|while|occurred)"
    r"|an? (?:\w+ )?(?:error|exception) (?:has )?occurred"
    r"|(?:failed|unable) to |could not |(?:file|path|tool|command) not found|permission denied|no such file)"
    r"|(?:发生|出现)?(?:错误|异常|失败)[:\]】]|\w{1,8}(?:失败|出错|不存在)(?!\w))"
)
# Such as `ls: cannot …` and `a.c:1:2: error: …`.
COMPLAINT = re.compile(
    rf"(?i)(?!warn|deprecat|note|hint|info|debug)[\w./-]+(?::\d+)*: (?!\w*warning)"
    rf"(?:.*?{_SYSTEM_ERROR}|(?:fatal )?error\b|\*\*\* )"
)
# What programs print after an error: a stack, an excerpt of source, advice, their version.
AFTER_ERROR = re.compile(
    r"at |\d* ?\||\W*$|(?i:try |usage:|see |hint:|\S+ note:)|[a-z]\w*: (?:['\[]|\S+,$)|\S+ v\d[\d.]*$"
)
FAILED_TESTS = re.compile(r"\W*(?:FAILED\b|FAIL$|[1-9]\d* (?:failed|errors?)\b.* in \d)")
